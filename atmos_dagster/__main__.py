from atmos_dagster.cli import main

main()
