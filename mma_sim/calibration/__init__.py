"""The cost model against measurements: published times, logs, fitting and validation."""
