"""What the scenarios share. A scenario is a module of `scenarios` with a function `run(world)`."""
