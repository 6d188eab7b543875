"""The ways to launch a plan's steps, in each of which a run that is cut short can go on."""
