from terafit.cli import main

main()
