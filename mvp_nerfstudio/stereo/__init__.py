"""The packaged predictor: depth from plane sweeps, and a network that corrects it."""
