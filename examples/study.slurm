#!/bin/bash
# The paper's study on two nodes of four GPUs: sbatch examples/study.slurm BARS OUT
# OUT must lie on a disk that the nodes share. Submit the same line again to resume.
#SBATCH --job-name=softtape
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
set -euo pipefail

study=(--config paper --bars "$1" --out "$2")

# For nodes without a network. Fetch the model first, with: hf download Qwen/Qwen3.5-9B
export HF_HUB_OFFLINE=1
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK

# One process tries the study as if it had one node, and stops the job if anything would fail.
softtape check "${study[@]}" --devices "$SLURM_NTASKS_PER_NODE"

# One task for each GPU. softtape takes its rank, and the first node's address, from srun.
srun --kill-on-bad-exit softtape study "${study[@]}"
