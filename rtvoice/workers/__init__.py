"""Code that runs in the model processes. It never imports the front."""
