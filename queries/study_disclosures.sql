-- One row per disclosure that comes from a study's plan or from its runs' start events. A NULL stage, condition or
-- task matches all of them.
-- `ledger table --check` looks for these texts in saved tables, so their wording is data.
with
starts as (
    select stream as run_id, unnest(from_json(payload, '{
        "execution": "map(varchar, varchar)",
        "resumed": {"run": "varchar", "iteration": "bigint", "recorded": "boolean"}
    }'))
    from raw_events
    where kind = 'start' and (contains(payload, '"execution":') or contains(payload, '"resumed":'))
),
stage_attempts as (
    select c.freeze_id, c.stage, c.condition, c.task, c.label, c.position, a.attempt, starts.*
    from starts
    join cell_attempts as a using (run_id)
    join grid_cells as c using (freeze_id, key)
    where c.is_current and c.kind = 'stage' and a.status != 'aborted'
),
settings as (
    select freeze_id, stage, setting.key as name, setting.value as value, min((position, attempt)) as first_use,
        list(label || case when attempt > 1 then ' (attempt ' || attempt || ')' else '' end order by position, attempt)
            as labels
    from (select *, unnest(map_entries(execution)) as setting from stage_attempts)
    group by all
)
select freeze_id, note.stage, note.condition, note.task, note.text as disclosure
from (
    select freeze_id, unnest(from_json(content -> 'notes', '[{
        "stage": "varchar", "condition": "varchar", "task": "varchar", "text": "varchar"
    }]')) as note
    from versions
    join grid_blobs on grid_blobs.hash = versions.grid
    where is_current
)

union all by name
select freeze_id, stage, concat(
    'the execution setting ', name, ' changed between the runs of ', stage, ': ',
    string_agg(concat(
        value, ' in ', case when len(labels) > 3 then len(labels) || ' runs' else array_to_string(labels, ', ') end
    ), '; ' order by first_use)
) as disclosure
from settings
group by freeze_id, stage, name
having count(*) > 1

union all by name
select freeze_id, stage, condition, task, concat(
    label, ': attempt ', attempt,
    case when run_id in (
        -- The runner stores this expression as the name of its resumption check.
        select run_id from checks where expression = 'its steps go on from the checkpoint' and passed
    ) then ' resumed from' else ' was handed' end,
    ' the checkpoint of run ', resumed.run[:8], ' at iteration ' || resumed.iteration,
    case when not resumed.recorded then ', which was hashed only afterwards, since that run was lost' end
) as disclosure
from stage_attempts
where resumed is not null
