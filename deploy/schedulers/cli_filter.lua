-- Sends each job that spans nodes to those that MLCC advises. See docs/placement.md.
-- If no advice comes in time, the job is placed as it would have been.

-- As in `mlcc switch --advice`.
local ADVICE = "http://127.0.0.1:7412"
-- Only where all nodes are alike, since any idle one may be advised. Others are left alone.
local PARTITIONS = {gpu = true}
-- The partition of a job that names none.
local DEFAULT_PARTITION = "gpu"
local WAIT_S = 0.18

-- A job with one of these has its own idea of where or when to run.
local OWN_CHOICES = {"nodelist", "nodefile", "exclude", "constraint", "reservation", "dependency",
	"begin", "array", "hold", "contiguous", "switches", "clusters", "jobid"}

local UNSET = {[""] = true, ["0"] = true, unset = true, None = true, Unknown = true}

local function is_set(options, name)
	local known, value = pcall(function() return options[name] end)
	return known and value and not UNSET[value]
end

function slurm_cli_pre_submit(options, offset)
	local partition = is_set(options, "partition") and options.partition or DEFAULT_PARTITION
	local count = tonumber((options.nodes or ""):match("^%d+$"))
	local is_step = options.type == "srun" and os.getenv("SLURM_JOB_ID")
	if not PARTITIONS[partition] or not count or count < 2 or is_step then
		return slurm.SUCCESS
	end
	for _, name in ipairs(OWN_CHOICES) do
		if is_set(options, name) then
			return slurm.SUCCESS
		end
	end
	local like = (os.getenv("MLCC_LIKE") or ""):gsub("%W", function(c)
		return ("%%%02X"):format(c:byte())
	end)
	local ask = io.popen(("timeout %s sh -c 'sinfo -h -t idle -p %s -o %%N | " ..
		"curl -fs --noproxy \\* -H Expect: --data-binary @- \"%s/slurm?count=%d&like=%s\"' 2>/dev/null")
		:format(WAIT_S, partition, ADVICE, count, like))
	local hosts = ask:read("*a")
	ask:close()
	if hosts:match("^[%w][%w%.%-_,%[%]]*$") then
		options.nodelist = hosts
	end
	return slurm.SUCCESS
end

function slurm_cli_setup_defaults(options, early)
	return slurm.SUCCESS
end

function slurm_cli_post_submit(offset, job_id, step_id)
	return slurm.SUCCESS
end
