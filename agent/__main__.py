from biols.agent.cli import main

main()
