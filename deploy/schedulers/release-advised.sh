#!/bin/sh
# Lets every waiting job that cli_filter.lua has bound run on any nodes. The plugin does that itself,
# unless its process is killed. Run this each minute, as root. See docs/placement.md.
squeue -ah -t PD -o '%i|%r|%k' | sed -n '/^[0-9]*|None|/d; s/^\([0-9]*\)|[^|]*|mlcc-advised$/\1/p' |
	while read -r job; do
		# A line of another job's comment can look like this job's.
		[ "$(squeue -ah -j "$job" -t PD -o %k)" != mlcc-advised ] ||
			scontrol update JobId="$job" ReqNodeList= Comment=
	done
