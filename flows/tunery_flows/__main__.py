from tunery_flows.cli import main

main()
