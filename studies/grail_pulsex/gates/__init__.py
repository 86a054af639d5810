"""Each gate writes its measurements to metrics.json. The study file defines the checks on them."""
