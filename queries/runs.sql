-- One row per attempt, in a study or not.
select
    run_id, name, study, version, stage, condition, task, seed, status, exit_code,
    source_hash, config_hash, config_blobs.content as config,
    kind, origin, attempt, reason, started, ended, snapshot
from attempts
left join config_blobs on config_blobs.hash = attempts.config_hash
order by started, run_id
