ALTER TABLE knn._version
    ADD oldest_client text,  -- the least revision of a client that works with this schema
    ADD release text,        -- of pgknn, that applied the functions and views
    ADD digest text;         -- of those

-- Jobs under way start again, since their finished parts were computed by the earlier release.
WITH restarted AS (
    UPDATE knn._jobs SET status = 'queued', runner = NULL, parts_done = 0, parts_total = 0 WHERE status = 'running' RETURNING id
), thawed AS (
    DELETE FROM knn._frozen WHERE job IN (SELECT id FROM restarted)
)
DELETE FROM knn._parts WHERE job IN (SELECT id FROM restarted);
INSERT INTO knn._parts (job, number) SELECT id, 0 FROM knn._jobs WHERE status = 'queued' ON CONFLICT DO NOTHING;
