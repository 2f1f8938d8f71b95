"""A fairness monitor for binary risk models in production."""
