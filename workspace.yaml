# Loads the project named by ATMOS_PROJECT, else the demo. `atmos ui` also sets up the project's own instance.
load_from:
  - python_module: atmos_dagster.definitions
