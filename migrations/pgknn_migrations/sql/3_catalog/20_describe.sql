-- Finding and describing a dataset.

CREATE OR REPLACE FUNCTION knn._replaced_meanwhile(dataset text) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE serialization_failure USING
        MESSAGE = format('Dataset "%s" got other columns after this statement or transaction began.', dataset),
        HINT = 'Run it again.';
END $$;

-- Raises, saying why the caller does not find the dataset.
CREATE OR REPLACE FUNCTION knn._not_found(dataset text) RETURNS void LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    relation regclass := CASE WHEN octet_length(dataset) BETWEEN 1 AND 63 AND NOT starts_with(dataset, '_knn_')
                              THEN to_regclass(knn._table_name(dataset)) END;
BEGIN
    IF NOT has_table_privilege(relation, 'SELECT') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" may not read dataset "%s".', current_user, dataset),
            HINT = format('It needs SELECT on the whole table: GRANT SELECT ON %s TO %I.',
                          knn._table_name(dataset), current_user);
    ELSIF relation IS NOT NULL AND knn._owner_of(relation) IS NULL THEN  -- newer than the snapshot
        PERFORM knn._replaced_meanwhile(dataset);
    END IF;
    RAISE no_data_found USING
        MESSAGE = format('There is no dataset "%s".', left(dataset, 100)),
        HINT = coalesce(knn._suggestion(dataset, ARRAY(SELECT name FROM knn._readable ORDER BY name)),
                        'Create it first.');
END $$;

CREATE OR REPLACE FUNCTION knn._layout_of(relation oid) RETURNS name[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT attname FROM pg_catalog.pg_attribute
                 WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
END $$;

-- What DDL by hand may have changed of a table. `guarded` has the present names of the columns that knn._guard
-- protects, and is null once a DROP ... CASCADE has taken the guard along.
CREATE OR REPLACE FUNCTION knn._table_facts(relation oid) RETURNS TABLE (guarded name[], has_key boolean, has_relatives boolean)
LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT (SELECT ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = relation AND attnum = ANY (tgattr) ORDER BY attnum)
            FROM pg_catalog.pg_trigger WHERE tgrelid = relation AND starts_with(tgname, '_knn_: ')),
           EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE conrelid = relation AND contype = 'p'),
           EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid = relation)
               OR EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = relation)
$$;

-- Raises after DDL that Postgres cannot be made to refuse. Added columns do no harm. An empty layout checks no column.
CREATE OR REPLACE FUNCTION knn._check_table(dataset text, relation regclass, layout name[]) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    facts record;
    lost text;
BEGIN
    IF relation IS DISTINCT FROM to_regclass(knn._table_name(dataset)) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" was renamed to %s.', dataset,
                             (pg_identify_object('pg_class'::regclass, relation, 0)).identity),
            HINT = format('Name it %s again, or drop the dataset.', knn._table_name(dataset));
    END IF;
    SELECT * INTO facts FROM knn._table_facts(relation);
    IF facts.has_relatives THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" is a parent or child of %s, and pgknn would miss writes to that.',
                             dataset, (SELECT min(CASE inhrelid WHEN relation THEN inhparent ELSE inhrelid END)::regclass
                                       FROM pg_catalog.pg_inherits WHERE relation IN (inhrelid, inhparent))),
            HINT = 'Part them with ALTER TABLE ... NO INHERIT or DETACH PARTITION.';
    ELSIF layout <> '{}' AND NOT facts.has_key THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" has lost its primary key.', dataset),
            HINT = 'Make the id its primary key again, or replace the dataset.';
    ELSIF layout <> '{}' AND facts.guarded IS DISTINCT FROM layout THEN
        lost := knn._quoted_list(ARRAY(SELECT unnest(layout)::text EXCEPT SELECT unnest(knn._layout_of(relation))));
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" %s.', dataset,
                             coalesce('no longer has the column ' || lost, 'has had columns swapped or replaced')),
            HINT = CASE WHEN lost IS NULL THEN 'Call refit, which checks and adopts the columns as they are now.'
                        ELSE 'If it was renamed, rename it back. Otherwise replace or drop the dataset.' END;
    END IF;
END $$;

-- The one document that drives both SQL and Python. With `hold`, the table is locked to match it.
CREATE OR REPLACE FUNCTION knn._describe(name text, hold boolean DEFAULT false) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    seen knn._readable;
BEGIN
    SELECT * INTO seen FROM knn._readable r WHERE r.name = _describe.name;
    IF NOT FOUND THEN
        PERFORM knn._not_found(name);
    END IF;
    PERFORM knn._check_table(name, seen.relation, seen.layout);
    IF hold THEN
        EXECUTE 'SELECT FROM ' || knn._table_name(name) || ' WHERE false';
        -- to_regclass sees the table as it is now, and pg_class as the snapshot has it.
        IF to_regclass(knn._table_name(seen.key)) IS NULL THEN
            PERFORM knn._replaced_meanwhile(name) FROM pg_catalog.pg_class WHERE relname = seen.key::name;
        END IF;
    END IF;
    IF seen.description ? 'labels' THEN
        seen.description := knn._with_present_labels(seen.description, seen.relation);
    END IF;
    IF seen.rows IS NULL THEN  -- the stored statistics would tell of hidden rows, or could not be taken
        SELECT rows INTO seen.rows FROM knn._count_rows(seen.description, knn._table_name(name));
        seen.statistics := knn._summarise(seen.description, seen.description #>> '{settings,scaling}');
    END IF;
    RETURN seen.description || jsonb_build_object(
        'uuid', seen.uuid, 'revision', seen.revision, 'source', seen.origin -> 'source',
        'notes', coalesce((seen.origin -> 'notes') || (seen.origin -> 'feature_notes'), '[]'),
        'fit', jsonb_build_object('id', seen.fit, 'rows', seen.rows, 'statistics', seen.statistics));
END $$;
