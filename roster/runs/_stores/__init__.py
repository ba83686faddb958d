"""Where runs are kept: what a store must do, the two that come with roster, and a worker's claim on a run."""
