from mlcc._cli import main

raise SystemExit(main())
