"""Read anyone's log of decisions into the decisions table, or say which row is wrong and why."""
