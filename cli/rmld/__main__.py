from rmld import main

main()
