"""Many small data sets, each with its own mixture, through the one loop in batches."""
