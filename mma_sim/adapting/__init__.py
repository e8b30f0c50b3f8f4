"""From a module and a budget to a changed module that meets it."""
