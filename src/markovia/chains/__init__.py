"""Functions of a transition matrix: classes, stationary distributions and hitting times."""
