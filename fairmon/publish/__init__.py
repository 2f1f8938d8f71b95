"""MLflow, the HTML report and Evidently. All that is published can be rebuilt from the store. Internal."""
