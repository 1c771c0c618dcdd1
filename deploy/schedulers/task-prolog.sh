#!/bin/sh
# Slurm's TaskProlog: it loads MLCC's verbs library into every task. A job that sets MLCC_IGNORE
# goes without. Slurm fails a task that cannot run this file, as in a container that lacks it, so
# prefer spank-mlcc.c.
library=/usr/lib/mlcc/verbs.so
if [ -r $library ] && [ -z "${MLCC_IGNORE:-}" ]; then
	case "${LD_PRELOAD:-}" in
	*$library*) ;;
	*) echo "export LD_PRELOAD=$library${LD_PRELOAD:+ $LD_PRELOAD}" ;;
	esac
fi
