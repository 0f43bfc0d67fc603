-- What follows each statement that writes a dataset's rows: checks, the log, the next id, refitting and index drift.
-- It runs as the dataset's owner, through two functions that each dataset has. So a writer needs no rights but
-- those on the table, and code attached to the table gains none.

-- Whether this is a logical replication worker, the only writer that runs no statement.
CREATE OR REPLACE FUNCTION knn._in_subscription() RETURNS boolean LANGUAGE sql
RETURN current_query() IS NULL;

-- After its first COPY, a subscription writes row by row and fires no statement trigger.
CREATE OR REPLACE FUNCTION knn._is_applying_rows() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF NOT knn._in_subscription() THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM pg_catalog.pg_stat_progress_copy WHERE pid = pg_catalog.pg_backend_pid());
END $$;

-- The catalog row for a table's write trigger. Raises if the trigger may not run as it does: ALTER TABLE ... OWNER leaves
-- its function with the former owner, who may have too few rights or too many.
CREATE OR REPLACE FUNCTION knn._written_dataset(written regclass) RETURNS knn._datasets LANGUAGE plpgsql STABLE AS $$
DECLARE
    owner regrole := knn._owner_of(written);
    ds knn._datasets;
    is_safe boolean := pg_get_userbyid(owner) = current_user;
BEGIN
    IF NOT is_safe THEN
        is_safe := pg_has_role(owner, 'USAGE')
            AND (pg_has_role(owner, current_user, 'USAGE') OR knn._untrusted_code(written, current_user) IS NULL);
    END IF;
    IF NOT is_safe THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Table %s now belongs to %s, but its triggers still run as "%s".', written, owner, current_user),
            HINT = 'Grant its new owner CREATE on schema knn_data, and have it call knn.refit on the dataset once.';
    END IF;
    SELECT * INTO ds FROM knn._datasets WHERE relation = written ORDER BY owns_table DESC;
    IF NOT FOUND THEN  -- the table is newer than the snapshot
        PERFORM knn._raise_replaced((knn._name_parts(written))[2]);
    END IF;
    PERFORM knn._check_table(ds.name, written, ds.stored_columns);
    RETURN ds;
END $$;

-- SQL that summarizes a statement as a knn._write. It is text because only the trigger's own function can see the
-- transition tables. A row-level trigger has none, and passes NEW and OLD as $1 and $2.
CREATE OR REPLACE FUNCTION knn._write_query(ds knn._datasets, operation text, level text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    description jsonb := ds.description;
    fit knn._fits := knn._current_fit(ds.uuid);
    id text := knn._field(knn._column_in_role(description, 'id'));
    has_target text := knn._has_target(description);
    counts text := CASE WHEN fit.labelled THEN has_target ELSE 'true' END;
    source text := CASE operation WHEN 'DELETE' THEN 'old_rows' ELSE 'new_rows' END;
    ids text := format('SELECT %s::text FROM %s r', id, source);
    tally text := format('count(*) FILTER (WHERE %s), count(*)', counts);
    tables text := CASE level WHEN 'ROW' THEN 'new_rows AS (SELECT ($1).*), old_rows AS (SELECT ($2).*)' END;
    varied text;
    bad_value text;
BEGIN
    IF operation = 'TRUNCATE' THEN
        RETURN 'SELECT NULL::bigint';
    ELSIF operation = 'UPDATE' THEN
        ids := format('%s UNION SELECT %s::text COLLATE "C" FROM old_rows r', ids, id);
        tables := concat_ws(', ', tables, format(
            'tally AS (SELECT count(*) FILTER (WHERE (new.counts OR old.counts) AND (is_moved OR new.labelled <> old.labelled))
                              AS changed, count(*) FILTER (WHERE is_moved) AS moved
                       FROM (%1$s new_rows r) new LEFT JOIN (%1$s old_rows r) old USING (id),
                           LATERAL (SELECT record_image_ne(new.point, old.point) IS NOT FALSE AS is_moved) compared)',
            format('SELECT %s AS id, %s AS counts, %s AS labelled, %s AS point FROM',
                   id, counts, has_target, knn._feature_row(description))));
        tally := '(SELECT changed FROM tally), (SELECT moved FROM tally)';
    END IF;
    IF operation <> 'DELETE' THEN
        bad_value := '(' || knn._bad_value_query(description, source) || ')';
        IF fit.constants <> '{}' AND NOT fit.small THEN
            varied := knn._variation_sql(description, fit.constants);
        END IF;
    END IF;
    RETURN format(
        '%s SELECT count(*), CASE WHEN count(*) <= 10000 THEN ARRAY(%s) END, %s, %s, %s, %s FROM %s r',
        'WITH ' || tables,
        ids, CASE WHEN description -> 'generated_id' = 'true' AND operation <> 'DELETE' THEN format('max(%s)', id) ELSE 'NULL' END,
        tally,
        -- Values are measured only once all are known to be measurable.
        coalesce('CASE WHEN ' || bad_value || ' IS NULL THEN (SELECT ' || varied || ' FROM new_rows r WHERE ' || counts || ') END',
                 'NULL'),
        coalesce(bad_value, 'NULL'), source);
END $$;

CREATE OR REPLACE FUNCTION knn._id_sequence(ds knn._datasets) RETURNS regclass LANGUAGE sql STABLE
RETURN pg_get_serial_sequence(knn._qualified_name(ds.relation), knn._column_in_role(ds.description, 'id') ->> 'stored');

-- Moves the id sequence past `last_id`, and never back, whatever other writers are doing.
CREATE OR REPLACE FUNCTION knn._generate_ids_after(ds knn._datasets, last_id bigint) RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    sequence regclass := knn._id_sequence(ds);
    behind numeric := last_id::numeric - coalesce(pg_sequence_last_value(sequence), -1);
BEGIN
    IF behind <= 0 THEN
        RETURN;
    END IF;
    BEGIN
        PERFORM pg_advisory_xact_lock(hashtextextended('pgknn ids ' || sequence::oid, 0));
        behind := last_id::numeric - coalesce(pg_sequence_last_value(sequence), -1);
        IF behind > 1000 THEN  -- too far for writers that draw ids to overtake it between these two lines
            PERFORM setval(sequence, last_id);
        ELSE
            PERFORM nextval(sequence) FROM generate_series(1, behind);
        END IF;
        RAISE SQLSTATE 'KN001';  -- leaving the block this way frees the lock, and a sequence is not rolled back
    EXCEPTION WHEN SQLSTATE 'KN001' THEN
        NULL;
    END;
END $$;

-- Refuses a bad value, logs the write, refits if that is due, and counts the write toward the index's drift.
CREATE OR REPLACE FUNCTION knn._after_write(ds knn._datasets, operation text, write knn._write) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    fit knn._fits := knn._current_fit(ds.uuid);
    changed bigint;
    is_due boolean;
BEGIN
    IF write.rows = 0 THEN
        RETURN;
    END IF;
    PERFORM knn._raise_bad_value(ds.name, write.bad_value), knn._generate_ids_after(ds, write.last_id);
    changed := knn._log_write(fit, write.ids, coalesce(write.changed, 0));
    IF operation = 'TRUNCATE' OR fit.small AND knn._is_small(write.changed) THEN
        is_due := write.changed IS DISTINCT FROM 0;
    ELSIF fit.small OR changed > fit.rows OR write.varied <> '{}' THEN
        is_due := knn._claim_refit(fit, coalesce(write.varied, '{}'));
    ELSIF operation = 'DELETE' AND knn._is_small(fit.rows - changed) AND NOT row_security_active(ds.relation) THEN
        EXECUTE format('SELECT knn._is_small(count(*)) FROM (SELECT FROM %s LIMIT 1000) few', ds.relation) INTO is_due;
    END IF;
    IF is_due THEN  -- Postgres lets a subscription defer nothing until it commits
        PERFORM knn._refit(ds, is_final => knn._in_subscription());
    END IF;
    PERFORM knn._record_drift(ds, CASE operation WHEN 'DELETE' THEN 0 ELSE write.moved END,
                              CASE operation WHEN 'INSERT' THEN 0 ELSE write.moved END);
END $$;
