# Ten times the paper's markets, to show how far each figure moves with the draw of 64.
markets: 640
replicates: 1000
