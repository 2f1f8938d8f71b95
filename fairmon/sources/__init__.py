"""Files, data frames, PostgreSQL and Spark → tally. Rows stay in the engine that holds them. Internal."""
