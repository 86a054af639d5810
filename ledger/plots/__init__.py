"""Learning curves: which runs form each curve, their downsampled values, and their Vega-Lite charts."""
