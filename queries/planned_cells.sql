-- One row per cell of each version, run or not. `ledger/study/decision.py` gives the same statuses.
with cell_states as (
    select
        freeze_id, key, count(*) as attempts,
        first({'run_id': run_id, 'status': status, 'reason': reason} order by
            case status when 'failed' then 0 when 'running' then 1 when 'completed' then 2 else 3 end, run_id
        ) filter (where is_effective) as effective
    from cell_attempts
    group by freeze_id, key
),
upstream_failures as (
    select u.freeze_id, u.key, arg_min(c.label || ' failed: ' || s.effective.reason, c.position) as reason
    from cell_upstream as u
    join grid_cells as c on c.freeze_id = u.freeze_id and c.key = u.upstream
    join cell_states as s on s.freeze_id = u.freeze_id and s.key = u.upstream
    where c.kind = 'stage' and s.effective.status = 'failed'
    group by u.freeze_id, u.key
)
select
    c.* exclude (needs),
    case when f.key is not null then 'failed' else coalesce(s.effective.status, 'missing') end as status,
    coalesce(s.attempts, 0) as attempts,
    s.effective.run_id as run_id,
    coalesce(f.reason, s.effective.reason) as reason
from grid_cells as c
left join cell_states as s on s.freeze_id = c.freeze_id and s.key = c.key
left join upstream_failures as f on f.freeze_id = c.freeze_id and f.key = c.key
