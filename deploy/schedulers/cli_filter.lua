-- Starts each batch job that spans nodes on those that MLCC advises. See docs/placement.md.
--
-- Slurm cannot prefer nodes by name. It can only require them, and it rejects a job whose required
-- nodes do not suit it. So the job is submitted without them, and they are required once it has
-- been accepted. The requirement is dropped if the job then waits, or is requeued.

-- As in `mlcc switch --advice`.
local ADVICE = "127.0.0.1:7412"
-- The folder `scheduler` of `mlcc certs`. A user who cannot read it asks without TLS.
local TLS = "/etc/mlcc/scheduler"
-- Jobs of other partitions are left alone.
local PARTITIONS = {gpu = true}
-- The partition of a job that names none.
local DEFAULT_PARTITION = "gpu"
local WAIT_S = 0.18

-- A job with one of these has its own idea of where or when to run, or a use for its comment.
local OWN_CHOICES = {"nodelist", "nodefile", "exclude", "constraint", "prefer", "reservation",
	"dependency", "begin", "array", "hold", "contiguous", "switches", "segment", "clusters",
	"test-only", "comment"}

local UNSET = {[""] = true, ["0"] = true, unset = true, None = true, Unknown = true}

-- `sinfo -t idle` also lists nodes that are drained, reserved, powered down or not responding.
local ASK = [[
partition=$1 query=$2 address=$3 tls=$4
unset "${!SINFO_@}"
if [ -r "$tls/key.pem" ]; then
	set -- --cacert "$tls/ca.pem" --cert "$tls/cert.pem" --key "$tls/key.pem" \
		--connect-to "::$address" "https://mlcc-switch/slurm?$query"
else
	set -- "http://$address/slurm?$query"
fi
sinfo -h -t idle -p "$partition" -o "%t %N" | sed -n "s/^idle //p" |
	curl -q -fgs --noproxy "*" -H Expect: --data-binary @- "$@"
]]

-- A running job's required nodes cannot be changed, so this follows the job until it ends. Its
-- pauses grow to a minute, which is half the time for which Slurm keeps a requeued job back.
local FOLLOW = [[
job=$1 partition=$2 count=$3 hosts=$4
mark=mlcc-advised # as in release-advised.sh
start_s=5         # Slurm looks at a new batch job within 3 s
cd /
for fd in /proc/$$/fd/*; do ((${fd##*/} > 2)) && eval "exec ${fd##*/}>&-"; done # such as locks
unset "${!SQUEUE_@}"
show() { squeue -ah -j "$job" -t PD,R,S,CG -o "$1" 2>&1; }
update() { scontrol update JobId="$job" "$@"; }

# The site's own plugins may have changed the job.
if [ "$(show "%i|%T|%P|%D|%n|%k")" != "$job|PENDING|$partition|$count||(null)" ]; then
	update StartTime=now
	exit
fi
update StartTime=now ReqNodeList="$hosts" Comment=$mark || update StartTime=now

SECONDS=0 failures=0
while ((failures < 60)); do
	sleep $((SECONDS < 2 * start_s ? 1 : SECONDS < 240 ? SECONDS / 4 : 60))
	if ! seen=$(show "%T|%r|%n|%k"); then
		case $seen in *"Invalid job id"*) exit ;; esac
		((++failures))
		continue
	fi
	failures=0
	IFS="|" read -r state reason required comment <<<"${seen##*$'\n'}"
	[ "$required" ] || exit
	[ "$state" = PENDING ] || continue
	case $reason in None | BeginTime) ((SECONDS < start_s)) && continue ;; esac
	if [ "$comment" = $mark ]; then update ReqNodeList= Comment=; else update ReqNodeList=; fi
done
]]

local advice

local function is_set(options, name)
	local value = options[name]
	return value and not UNSET[value]
end

-- With -p, bash runs none of the user's start-up files or functions.
local function bash(script, ...)
	local words = {}
	for i, word in ipairs({script, "mlcc-advice", ...}) do
		words[i] = "'" .. tostring(word):gsub("'", "'\\''") .. "'"
	end
	return "bash -pc " .. table.concat(words, " ")
end

local function ask(partition, count)
	local like = (os.getenv("MLCC_LIKE") or ""):gsub("%W", function(c)
		return ("%%%02X"):format(c:byte())
	end)
	local command = bash(ASK, partition, ("count=%s&like=%s"):format(count, like), ADVICE, TLS)
	local answer = io.popen(("timeout %s %s 2>/dev/null"):format(WAIT_S, command))
	local hosts = answer:read("*a")
	answer:close()
	return hosts:match("^[%w][%w%.%-_,%[%]]*$")
end

function slurm_cli_pre_submit(options, offset)
	-- What a job starts ends with that job, so it could not follow the new one.
	if options.type ~= "sbatch" or offset > 0 or os.getenv("SLURM_JOB_ID") then
		return slurm.SUCCESS
	end
	local partition = is_set(options, "partition") and options.partition or DEFAULT_PARTITION
	local count = options.nodes:match("^%d+$")
	if not PARTITIONS[partition] or not count or tonumber(count) < 2 then
		return slurm.SUCCESS
	end
	for _, name in ipairs(OWN_CHOICES) do
		if is_set(options, name) then
			return slurm.SUCCESS
		end
	end
	local hosts = ask(partition, count)
	if hosts then
		advice = {partition = partition, count = count, hosts = hosts}
		options.begin = "now+3" -- until FOLLOW has set the nodes; unlike a hold, it ends by itself
	end
	return slurm.SUCCESS
end

function slurm_cli_post_submit(offset, job_id, step_id)
	if advice and offset == 0 then
		local job = ("%.0f"):format(job_id)
		local command = bash(FOLLOW, job, advice.partition, advice.count, advice.hosts)
		os.execute(("setsid %s </dev/null >/dev/null 2>&1 &"):format(command))
	end
	return slurm.SUCCESS
end

function slurm_cli_setup_defaults(options, early)
	return slurm.SUCCESS
end
