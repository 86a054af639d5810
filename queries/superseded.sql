-- One row per import that a later import of the same launch has replaced. Its points would be duplicates.
select distinct payload ->> 'supersedes' as run_id
from raw_events
where kind = 'start' and (payload ->> 'origin') = 'import' and (payload ->> 'supersedes') is not null
