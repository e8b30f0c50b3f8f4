"""Results as tables, JSON, CSV, plots, pages and traces. Reports format figures and never work them out."""
