from rml.daemon.main import main

main()
