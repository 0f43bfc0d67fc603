-- Drift: how far writes have moved a dataset's rows from those that its index's recall was measured on.

-- An added row counts once and a removed one twice; a changed row is both. When the count reaches half of an index's
-- rows a rebuild is queued, and when it reaches all of them the index is stale. Null stands for all rows.
-- Writers only add entries, so none waits for another. Amounts are rounded at random to thousandths of the rows, which
-- keeps their sum unbiased, and an index to 1,000 entries however many small writes there are.
CREATE OR REPLACE FUNCTION knn._record_drift(owned knn._datasets, added bigint, removed bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    drifting record;
    step bigint;
    increment bigint;
    so_far record;
    new_state text;
BEGIN
    FOR drifting IN SELECT id, size FROM knn._indexes WHERE dataset = owned.uuid AND held_out IS NULL LOOP
        step := drifting.size / 1000 + 1;
        -- random() would disturb a writer who has set its seed.
        increment := (coalesce(added + 2 * removed, drifting.size) + abs(hashint8(nextval('knn._clock')) % step)) / step * step;
        CONTINUE WHEN increment = 0;
        SELECT coalesce(sum(amount), 0) AS amount, max(state) AS state INTO so_far FROM knn._drift WHERE index = drifting.id;
        CONTINUE WHEN so_far.state = 'stale';
        new_state := CASE WHEN so_far.amount + increment >= drifting.size THEN 'stale'
                          WHEN so_far.amount + increment >= drifting.size / 2.0 THEN 'due' END;
        INSERT INTO knn._drift VALUES (owned.uuid, drifting.id, increment, new_state);
        IF new_state IS DISTINCT FROM so_far.state THEN
            PERFORM knn._queue_index_if_needed(owned.name, by_write => true);
        END IF;
    END LOOP;
END $$;

-- For staged rows that are about to be merged into a table with the same columns, while its triggers are off.
CREATE OR REPLACE FUNCTION knn._record_merge_drift(old knn._datasets, staged knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    select_points text := format('SELECT %s AS id, %s AS point FROM',
                                 knn._field(knn._column_in_role(old.description, 'id')), knn._feature_row(old.description));
    moved record;
BEGIN
    IF EXISTS (SELECT FROM knn._indexes WHERE dataset = old.uuid) THEN
        EXECUTE format('SELECT count(new.id) AS added, count(old.id) AS removed
                        FROM (%1$s %2$s r) old FULL JOIN (%1$s %3$s r) new ON new.id = old.id
                        WHERE record_image_ne(new.point, old.point) IS NOT FALSE', select_points, old.relation, staged.relation)
        INTO moved;
        PERFORM knn._record_drift(old, moved.added, moved.removed);
    END IF;
END $$;
