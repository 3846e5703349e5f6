"""The processors of the pipeline, one module for each stage of the list."""
