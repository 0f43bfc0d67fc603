-- Wear: recall holds for the rows that it was measured on, and each write leaves fewer of them.

-- A row that comes counts once and one that goes twice; a changed row does both. When the count reaches half of an
-- index's rows, its successor is queued, and when it reaches all of them the index is stale. Null stands for all rows.
-- Writers only add entries, so none waits for another. Amounts are rounded at random to thousandths of the rows, which
-- keeps their sum fair, and an index to 1,000 entries however many small writes there are.
CREATE OR REPLACE FUNCTION knn._wear_indexes(owned knn._datasets, came bigint, went bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    worn record;
    step bigint;
    added bigint;
    so_far record;
    reached text;
BEGIN
    FOR worn IN SELECT id, size FROM knn._indexes WHERE dataset = owned.uuid AND held_out IS NULL LOOP
        step := worn.size / 1000 + 1;
        -- random() would disturb a writer who has set its seed.
        added := (coalesce(came + 2 * went, worn.size) + abs(hashint8(nextval('knn._clock')) % step)) / step * step;
        CONTINUE WHEN added = 0;
        SELECT coalesce(sum(amount), 0) AS amount, max(state) AS state INTO so_far FROM knn._wear WHERE index = worn.id;
        CONTINUE WHEN so_far.state = 'stale';
        reached := CASE WHEN so_far.amount + added >= worn.size THEN 'stale'
                        WHEN so_far.amount + added >= worn.size / 2.0 THEN 'due' END;
        INSERT INTO knn._wear VALUES (owned.uuid, worn.id, added, reached);
        IF reached IS DISTINCT FROM so_far.state THEN
            PERFORM knn._space_changed(owned.name, by_write => true);
        END IF;
    END LOOP;
END $$;

-- For staged rows that are about to be merged into a table with the same columns, while its triggers are off.
CREATE OR REPLACE FUNCTION knn._wear_by_merge(old knn._datasets, made knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    point text := format('SELECT %s AS id, %s AS point FROM', knn._field(knn._column_in_role(old.description, 'id')),
                         knn._feature_row(old.description));
    moved record;
BEGIN
    IF EXISTS (SELECT FROM knn._indexes WHERE dataset = old.uuid) THEN
        EXECUTE format('SELECT count(new.id) AS came, count(old.id) AS went
                        FROM (%1$s %2$s r) old FULL JOIN (%1$s %3$s r) new ON new.id = old.id
                        WHERE record_image_ne(new.point, old.point) IS NOT FALSE', point, old.relation, made.relation) INTO moved;
        PERFORM knn._wear_indexes(old, moved.came, moved.went);
    END IF;
END $$;
