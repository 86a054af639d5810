"""Records what Gatebook did not capture itself: other programs' runs and scores, and links supplied afterwards."""
