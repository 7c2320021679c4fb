from sdrm._cli.app import main

raise SystemExit(main())
