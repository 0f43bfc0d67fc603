-- The table of predictions. All of this runs with the rights of the role that queued the job.

-- The comment by which a table is known to be one of predictions. It lasts through a rename, and a dump and restore.
CREATE OR REPLACE FUNCTION knn._predictions_comment() RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'Written by pgknn''s predict_into, which may replace it.';

-- The qualified name of the table that the caller means: the one that its search path finds, or else where CREATE TABLE would put it.
CREATE OR REPLACE FUNCTION knn._predictions_name(given text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    parts text[];
BEGIN
    BEGIN
        parts := parse_ident(given);
    EXCEPTION WHEN invalid_parameter_value THEN
        NULL;  -- reported below
    END;
    IF (cardinality(parts) <= 2 AND 63 >= ALL (SELECT octet_length(unnest(parts)))) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('"%s" is not the name of a table.', left(given, 200)),
            HINT = 'Write it as after CREATE TABLE, with its schema and any quotes, in up to 63 bytes each.';
    ELSIF cardinality(parts) = 1 THEN
        parts := coalesce(knn._name_parts(to_regclass(quote_ident(parts[1]))), current_schema()::text || parts);
    END IF;
    IF to_regnamespace(quote_ident(parts[1])) IS NULL OR parts[1] ~ '^(pg_|knn$)' OR starts_with(parts[2], '_knn_') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Predictions cannot be written to "%s": %s.', given, CASE
                WHEN parts[1] ~ '^pg_temp' THEN 'workers cannot reach a temporary table'
                WHEN to_regnamespace(quote_ident(parts[1])) IS NULL THEN 'there is no such schema' ELSE 'that name is reserved' END),
            HINT = 'Name a table in a schema of your own.';
    END IF;
    RETURN format('%I.%I', parts[1], parts[2]);
END $$;

-- The table that is to be replaced, or null if the name is free. Raises unless the caller may write it.
CREATE OR REPLACE FUNCTION knn._replaced_predictions(table_name text, replace boolean) RETURNS regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    schema text := (parse_ident(table_name))[1];
    old regclass := to_regclass(table_name);
    is_ours boolean := starts_with(obj_description(old, 'pg_class'), knn._predictions_comment())
        AND (SELECT relkind = 'r' FROM pg_class WHERE oid = old);
    referrer regclass := (SELECT min(conrelid) FROM pg_constraint WHERE confrelid = old);
BEGIN
    IF old IS NULL AND to_regtype(table_name) IS NULL THEN
        IF NOT has_schema_privilege(schema, 'CREATE') THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('Role "%s" may not create the table %s.', current_user, table_name),
                HINT = format('Choose another schema, or have its owner run GRANT CREATE ON SCHEMA %I TO %I.', schema, current_user);
        END IF;
    ELSIF (is_ours AND replace) IS NOT TRUE THEN
        RAISE duplicate_object USING
            MESSAGE = format('%s already exists%s.', table_name, CASE WHEN is_ours THEN '' ELSE ', and predict_into did not make it' END),
            HINT = CASE WHEN is_ours THEN 'Set replace, or choose another name.' ELSE 'Choose another name: replace takes only a table that it made.' END;
    ELSIF NOT pg_has_role(knn._owner_of(old), 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" does not own %s, so it cannot replace it.', current_user, table_name),
            HINT = format('Ask its owner, %s, or choose another name.', knn._owner_of(old));
    ELSIF row_security_active(old) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Forced row-level security hides rows of %s from role "%s", so it cannot replace them.', table_name, current_user),
            HINT = 'Use ALTER TABLE ... NO FORCE ROW LEVEL SECURITY, or choose another name.';
    ELSIF referrer IS NOT NULL THEN  -- deleting the rows might cascade
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('%s cannot be replaced, since a foreign key of %s refers to it.', table_name, referrer),
            HINT = 'Drop that key, or choose another name.';
    END IF;
    RETURN old;
END $$;

-- Empties a table and gives it these columns. It stays the same table, so its grants, policies, indexes and views stay too.
-- Unlike TRUNCATE, DELETE lets readers go on with the old rows. The primary key stays only if it is `key`.
CREATE OR REPLACE FUNCTION knn._clear_predictions(old regclass, names text[], types text[], key text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old_key text[] := nullif(knn._key_columns(old), key);
    change text;
BEGIN
    EXECUTE format('DELETE FROM ONLY %s', old);
    FOR change IN
        WITH wanted AS (SELECT * FROM unnest(names, types) WITH ORDINALITY listed (name, type, place)),
        present (name, type) AS (
            SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = old AND attnum > 0 AND NOT attisdropped
        )
        SELECT clause FROM (
            SELECT -2, format('DROP CONSTRAINT %I', conname) FROM pg_constraint WHERE conrelid = old AND contype = 'p' AND old_key <> '{}'
            UNION ALL SELECT -1, format('ALTER %I DROP NOT NULL', name) FROM unnest(old_key) name
            UNION ALL SELECT 0, format('DROP %I', name) FROM present WHERE (name, type) NOT IN (SELECT name, type FROM wanted)
            UNION ALL SELECT place, format('ADD %I %s', name, type) FROM wanted WHERE (name, type) NOT IN (TABLE present)
        ) changes (turn, clause) ORDER BY turn
    LOOP
        EXECUTE format('ALTER TABLE %s %s', old, change);
    END LOOP;
END $$;

-- The table's columns: the ids, then every column that a part answered with. All but the labels are floats.
CREATE OR REPLACE FUNCTION knn._predictions_columns(job bigint, request jsonb, attempts uuid[], OUT names text[], OUT types text[])
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    label_type text := request ->> 'prediction_type';
BEGIN
    -- By name, so that an enum may be swapped meanwhile. A domain in its place would run its owner's checks as this role.
    IF NOT EXISTS (SELECT FROM pg_type WHERE oid = to_regtype(label_type) AND typtype IN ('b', 'e')) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The target''s type, %s, was dropped or renamed after the job was queued.', label_type), HINT = 'Queue it again.';
    END IF;
    EXECUTE format('SELECT ARRAY(SELECT name FROM %s, unnest(columns) WITH ORDINALITY listed (name, place)
                                 WHERE attempt = ANY ($1) GROUP BY name ORDER BY min(place), name)', knn._job_object(job, 'answers'))
    INTO names USING attempts;
    types := ARRAY(SELECT format_type(atttypid, atttypmod) FROM pg_attribute
                   WHERE attrelid = knn._job_object(job, 'queries')::regclass AND starts_with(attname, 'id_') ORDER BY attnum)
        || ARRAY(SELECT CASE name WHEN 'prediction' THEN label_type WHEN 'set' THEN label_type || '[]' ELSE 'double precision' END
                 FROM unnest(names) name);
    names := knn._names(request -> 'id') || names;
END $$;

-- Writes the table from the answers of these attempts, and ends the job in the same transaction, so that a job is done if
-- and only if its table is there. A worker reaches this through the job's own function, which supplies `job` and `request`.
CREATE OR REPLACE FUNCTION knn._write_predictions(job bigint, request jsonb, part int, lease uuid, attempts uuid[]) RETURNS json
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '1s' AS $$
DECLARE
    table_name text := request ->> 'table';
    queries text := knn._job_object(job, 'queries');
    answers text := knn._job_object(job, 'answers');
    key text[] := knn._names(request -> 'id');
    ids int := cardinality(key);
    id_list text := (SELECT string_agg('id_' || place, ', ') FROM generate_series(1, ids) place);
    old regclass;
    names text[];
    types text[];
    definitions text[];
    written record;
    is_key boolean;
    result json;
BEGIN
    PERFORM knn._hold_lease(job, part, lease), knn._check_job_owner(job, current_user);
    -- Any wait comes before the work, and its timeout lets a cancel in.
    EXECUTE format('LOCK %s, %s', queries, answers);
    IF knn._replaced_predictions(table_name, request -> 'replace' = 'true') IS NOT NULL THEN
        EXECUTE format('LOCK %s IN EXCLUSIVE MODE', table_name);
    END IF;
    old := knn._replaced_predictions(table_name, request -> 'replace' = 'true');
    SELECT * INTO names, types FROM knn._predictions_columns(job, request, attempts);
    definitions := ARRAY(SELECT format('%I %s', name, type) FROM unnest(names, types) listed (name, type));
    EXECUTE format('SELECT NOT EXISTS (SELECT FROM %1$s GROUP BY %2$s
                                       HAVING count(*) > 1 OR num_nulls(%2$s) > 0 OR pg_column_size(ROW(%2$s)) > @max_id_bytes@ + 100)', queries, id_list)
    INTO is_key;
    key := CASE WHEN is_key THEN key ELSE '{}' END;
    IF old IS NULL THEN
        EXECUTE format('CREATE TABLE %1$s (%2$s); COMMENT ON TABLE %1$s IS %3$L',
                       table_name, array_to_string(definitions, ', '), knn._predictions_comment());
        -- Default privileges would show their roles what a policy hides from them.
        PERFORM knn._revoke_defaults('TABLE', table_name) WHERE request -> 'secured' = 'true';
    ELSE
        PERFORM knn._clear_predictions(old, names, types, key);
    END IF;
    EXECUTE format($insert$
        WITH written AS (
            INSERT INTO %s (%s) SELECT %s, %s
            FROM %s a, json_to_recordset(a.rows) AS r (position bigint, %s) JOIN %s q USING (position)
            WHERE a.attempt = ANY ($1) ORDER BY position RETURNING prediction
        )
        SELECT count(*) AS rows, count(*) - count(prediction) AS unanswered FROM written $insert$,
        table_name, knn._identifier_list(names), id_list,
        -- A class that came or went during the job had no share in the other parts.
        (SELECT string_agg(format(CASE WHEN starts_with(name, 'proba_') THEN 'coalesce(r.%I, CASE WHEN r.prediction IS NOT NULL THEN 0 END)'
                                       ELSE 'r.%I' END, name), ', ') FROM unnest(names[ids + 1:]) name),
        answers, array_to_string(definitions[ids + 1:], ', '), queries)
    INTO written USING attempts;
    IF knn._key_columns(table_name::regclass) <> key THEN
        EXECUTE format('ALTER TABLE %s ADD PRIMARY KEY (%s), REPLICA IDENTITY DEFAULT', table_name, knn._identifier_list(key));
    ELSIF key = '{}' AND (SELECT relreplident = 'd' FROM pg_class WHERE oid = table_name::regclass) THEN
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', table_name);  -- or, once published, it could not be cleared
    END IF;
    result := json_build_object('table', table_name, 'rows', written.rows, 'unanswered', written.unanswered);
    PERFORM knn._commit_output(job, part, lease, NULL, job, result, NULL, NULL);
    RETURN result;
END $$;
