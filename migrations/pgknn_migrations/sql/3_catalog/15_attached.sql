-- The description of an attached table, whose columns its application may change at any time.
--
-- No trigger tells of DDL, and readers may not write. So the description keeps a signature of the columns that it was made
-- for, under `attached`, and whoever finds another one works out the description anew. Any change to the dataset stores that.

-- Whether a column is still there, whatever the snapshot: a search may have waited behind the statement that dropped it.
CREATE OR REPLACE FUNCTION knn._is_live_column(relation oid, number int2) RETURNS boolean LANGUAGE sql STABLE PARALLEL SAFE
RETURN has_column_privilege(relation, number, 'SELECT') IS NOT NULL;

CREATE OR REPLACE FUNCTION knn._column_signature(relation regclass) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT concat(relation::oid, '/', sum(hashtextextended(attname, (atttypid::bigint << 16) + attnum + 2048::bigint * atttypmod)),
                          (SELECT conkey FROM pg_catalog.pg_constraint WHERE conrelid = relation AND contype = 'p'))
            FROM pg_catalog.pg_attribute WHERE attrelid = relation AND attnum > 0 AND knn._is_live_column(attrelid, attnum));
END $$;

-- A column of arrays, bits or other pgvector values, read as vectors.
CREATE OR REPLACE FUNCTION knn._as_vector_column(col jsonb, dims int) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN col || jsonb_build_object('type', 'vector', 'kind', 'vector', 'dims', dims, 'cast', true);

-- A table's columns as a description lists them, each with what tells it from a later column of its name.
CREATE OR REPLACE FUNCTION knn._attached_columns(relation regclass) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    names text[] := ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = relation AND attnum > 0 ORDER BY attnum);
    columns jsonb := knn._columns_of(relation, names);
BEGIN
    RETURN (
        SELECT jsonb_agg(
            CASE WHEN col ->> 'base_type' = 'halfvec' AND base_modifier > 0 THEN knn._as_vector_column(col, base_modifier)
                 WHEN col ->> 'type' IN ('float', 'date', 'timestamp', 'timestamptz') THEN col || '{"unchecked": true}' ELSE col END
            || jsonb_build_object('number', attnum, 'type_oid', atttypid::bigint) ORDER BY attnum)
        FROM jsonb_array_elements(columns) col JOIN pg_catalog.pg_attribute ON attrelid = relation AND attname = (col ->> 'stored')::name,
            knn._base_type(atttypid, atttypmod)
        WHERE knn._is_live_column(attrelid, attnum));
END $$;

-- The column `col`, compared as it `was` before any change of type, as far as its type now allows.
CREATE OR REPLACE FUNCTION knn._carried_over(was jsonb, col jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN was ->> 'type' = 'vector' AND col ->> 'kind' = 'other' AND knn._can_cast_to_vector(col)
                THEN knn._as_vector_column(col, (was ->> 'dims')::int)
            WHEN was ? 'parameters' THEN CASE  -- knn._with_kinds adds the rest
                WHEN knn._suits_kind(col, was ->> 'kind', was -> 'order')
                     AND replace(was ->> 'type', 'integer', 'float') = replace(col ->> 'type', 'integer', 'float')
                THEN col || (was - ARRAY(SELECT jsonb_object_keys(col - 'kind'))) ELSE col END
            WHEN 'other' IN (was ->> 'kind', col ->> 'kind') AND was -> 'sql_type' <> col -> 'sql_type' OR col ->> 'type' = 'vector' THEN col
            WHEN was -> 'type' = col -> 'type' THEN was || (col - 'kind')
            WHEN was ->> 'kind' = 'category' THEN col || '{"kind": "category"}'
            ELSE col END;

-- Why a column in use cannot go on in its role, or null if it can.
CREATE OR REPLACE FUNCTION knn._column_problem(description jsonb, was jsonb, col jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
    WHEN col IS NULL THEN format('no longer has the column "%s"', was ->> 'name')
    WHEN col ->> 'kind' = 'other' OR CASE
        WHEN was -> 'name' = description -> 'target'
            THEN col ->> 'type' = 'vector' OR description ->> 'task' = 'regression' AND col ->> 'kind' <> 'number'
        WHEN was -> 'name' = description -> 'partition_by' THEN col ->> 'type' NOT IN ('integer', 'text', 'date', 'boolean')
        ELSE was -> 'kind' <> col -> 'kind'
            OR was -> 'dims' <> col -> 'dims' AND jsonb_typeof(description #> '{settings,feature_weights}' -> (was ->> 'name')) = 'array' END
    THEN format('now holds %s in the column "%s", which held %s', col ->> 'sql_type', col ->> 'name', was ->> 'sql_type') END;

-- A column's name, or a list of them, with {former name: name} applied.
CREATE OR REPLACE FUNCTION knn._renamed(names jsonb, renames jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE jsonb_typeof(names)
    WHEN 'string' THEN coalesce(renames -> (names #>> '{}'), names)
    WHEN 'array' THEN to_jsonb(ARRAY(SELECT coalesce(renames ->> name, name) FROM jsonb_array_elements_text(names) name))
    WHEN 'object' THEN (SELECT coalesce(jsonb_object_agg(coalesce(renames ->> key, key), value), '{}') FROM jsonb_each(names))
    ELSE names END;

-- The description with those renames, and with no option that names a column that is `gone`.
CREATE OR REPLACE FUNCTION knn._with_renames(description jsonb, renames jsonb, gone text[]) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    path text[];
    names jsonb;
BEGIN
    FOR path IN SELECT string_to_array(each, '.') FROM unnest(
        '{target,features,partition_by,time.columns,settings.feature_weights,options.target,options.features,options.partition_by,options.time,
          options.exclude,options.categorical,options.ordinal,options.cyclic,options.location,options.text,inferred.cyclic,inferred.location,
          inferred.keys,inferred.codes,inferred.vectors,learned_metric.features,first_names}'::text[]) each
    LOOP
        names := knn._renamed(description #> path, renames);
        CONTINUE WHEN names IS NULL;
        description := jsonb_set(description, path, CASE  -- locations come in pairs
            WHEN path[1] IN ('options', 'inferred') AND jsonb_typeof(names) IN ('array', 'object') AND path[2] <> 'location'
            THEN names - gone ELSE names END);
    END LOOP;
    RETURN description;
END $$;

-- The names of the columns that a dataset cannot do without, its key aside.
CREATE OR REPLACE FUNCTION knn._used_columns(description jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN array_remove(knn._names(description -> 'features') || (description ->> 'target') || (description ->> 'partition_by')
                    || knn._names(description #> '{time,columns}'), NULL);

-- The description for the table's columns as they are now. A column is the one of its name, or else the one in its place.
-- `problems` has {column: what is wrong}, with '' for the key. `unfitted` has {column: former name} for those that the fit knows by
-- another name, and a null for those whose statistics no longer hold. `first_names` has {column: name at the last configure} for
-- renamed ones in use. A column that takes such a name is used in their place, whether or not the rename was stored meanwhile.
CREATE OR REPLACE FUNCTION knn._with_current_columns(description jsonb, relation regclass) RETURNS jsonb
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    signature text := knn._column_signature(relation);
    -- A restore numbers the columns anew.
    has_same_numbers boolean := split_part(signature, '/', 1) = split_part(description ->> 'attached', '/', 1);
    former jsonb := jsonb_path_query_array(description, '$.columns[*] ? (!exists(@.parts))');
    columns jsonb := coalesce(knn._attached_columns(relation), '[]');
    key text[] := knn._key_columns(relation);
    unfitted jsonb := coalesce(description -> 'unfitted', '{}');
    renames jsonb := '{}';
    problems jsonb := '{}';
    kept text[] := '{}';
    gone text[] := '{}';
    name text;
    problem text;
    was jsonb;
    col jsonb;
    place int;
    id jsonb;
    first_name text;
BEGIN
    FOR name, first_name IN
        SELECT * FROM jsonb_each_text(description -> 'first_names') WHERE columns @> jsonb_build_array(jsonb_build_object('name', value))
    LOOP
        description := knn._with_renames(description #- ARRAY['first_names', name], jsonb_build_object(name, first_name), '{}');
        unfitted := unfitted - name || jsonb_build_object(first_name, coalesce(unfitted -> name, to_jsonb(name)));
        former := (SELECT jsonb_agg(CASE each ->> 'name' WHEN name THEN each || jsonb_build_object('name', first_name) ELSE each END)
                   FROM jsonb_array_elements(former) each);
    END LOOP;
    FOR was IN SELECT * FROM jsonb_array_elements(former) LOOP
        name := was ->> 'name';
        SELECT knn._carried_over(was, each), ordinality - 1 INTO col, place FROM jsonb_array_elements(columns) WITH ORDINALITY _ (each)
        WHERE each ->> 'name' = name
            OR has_same_numbers AND each -> 'number' = was -> 'number' AND NOT former @> jsonb_build_array(jsonb_build_object('name', each -> 'name'))
        ORDER BY each ->> 'name' <> name LIMIT 1;
        problem := knn._column_problem(description, was, col);
        IF problem IS NOT NULL AND description #> '{time,columns}' ? name AND description #> '{options,time}' = '"auto"' THEN
            description := description - 'time';  -- nobody asked for that order
        END IF;
        IF problem IS NOT NULL AND name = ANY (knn._used_columns(description)) THEN
            problems := problems || jsonb_build_object(coalesce(col ->> 'name', name), problem);
        END IF;
        IF col IS NULL THEN
            gone := gone || name;
            CONTINUE;
        END IF;
        columns := jsonb_set(columns, ARRAY[place::text], col);
        kept := kept || (col ->> 'name');
        renames := renames || jsonb_build_object(name, col -> 'name');
        IF name <> col ->> 'name' AND name = ANY (knn._used_columns(description)) THEN
            description := description || jsonb_build_object(
                'first_names', jsonb_build_object(name, name) || coalesce(description -> 'first_names', '{}'));
        END IF;
        IF name = description ->> 'target' AND was -> 'type_oid' <> col -> 'type_oid' THEN
            description := description - 'labels';  -- another enum's values are not the old ones renamed
        ELSIF NOT description -> 'features' ? name THEN
            CONTINUE;
        ELSIF was -> 'sql_type' <> col -> 'sql_type' OR has_same_numbers AND was -> 'number' <> col -> 'number' THEN
            unfitted := unfitted - name || jsonb_build_object(  -- a companion's statistics go by its feature's name
                coalesce(renames ->> (was ->> 'companion_of'), was ->> 'companion_of', col ->> 'name'), NULL);
        ELSIF name <> col ->> 'name' THEN
            unfitted := unfitted - name || jsonb_build_object(col ->> 'name', coalesce(unfitted -> name, was -> 'name'));
        END IF;
    END LOOP;
    -- A column that replaces another takes its place, so that the features keep their order.
    SELECT coalesce(jsonb_agg(each ORDER BY array_position(kept, each ->> 'name'), each -> 'number'), '[]') INTO columns
    FROM jsonb_array_elements(columns) each;
    description := knn._with_renames(description, renames, gone);
    id := knn._id_column(columns, key, is_apart => key && knn._used_columns(description - 'time'));
    IF id IS NULL THEN
        problems := problems || '{"": "has lost its primary key"}';
    END IF;
    RETURN knn._without_unfit_metric(knn._with_kinds(description || jsonb_build_object(
        'attached', signature, 'id', id -> 'name', 'columns', CASE WHEN id ? 'parts' THEN id || columns ELSE columns END,
        'unfitted', unfitted, 'problems', problems)));
END $$;

-- A stored description, brought up to date with DDL on its table and on the enum of its target.
CREATE OR REPLACE FUNCTION knn._current_description(description jsonb, relation regclass) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF description ? 'attached' AND description ->> 'attached' <> knn._column_signature(relation) THEN
        RETURN knn._with_current_labels(knn._with_current_columns(description, relation), relation);
    END IF;
    RETURN CASE WHEN description ? 'labels' THEN knn._with_current_labels(description, relation) ELSE description END;
END $$;

-- Raises if DDL has taken a column or key that the dataset needs. Choosing other features mends the loss of one.
CREATE OR REPLACE FUNCTION knn._check_columns(description jsonb) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    problem record;
BEGIN
    FOR problem IN
        SELECT key, string_agg(value, ', and ') OVER () AS all_problems,
            array_agg(key) FILTER (WHERE description -> 'features' ? key) OVER () AS broken_features
        FROM jsonb_each_text(description -> 'problems') WHERE key = '' OR key = ANY (knn._used_columns(description))
    LOOP
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" %s.', description ->> 'name', problem.all_problems),
            HINT = CASE WHEN problem.key = '' THEN 'Give it a primary key again, or drop the dataset.'
                        WHEN description -> 'features' ? problem.key
                        THEN format('Bring the column back, configure the dataset to exclude %s, or attach the table again with replace and all your options.',
                                    knn._quoted_list(problem.broken_features || knn._names(description #> '{options,exclude}')))
                        WHEN description #> '{time,columns}' ? problem.key
                        THEN 'Bring the column back, or configure the dataset with another time, or with false for none.'
                        ELSE 'Bring the column back, or attach the table again with replace and all your options.' END;
    END LOOP;
END $$;

-- A fit's statistics under the columns' present names. Those that no longer hold are taken from the rows.
CREATE OR REPLACE FUNCTION knn._current_statistics(description jsonb, relation regclass, statistics jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    scaling text := description #>> '{settings,scaling}';
BEGIN
    SELECT statistics - coalesce(array_agg(key), '{}') || knn._without_nulls(coalesce(jsonb_object_agg(key, statistics -> value), '{}'))
    INTO statistics FROM jsonb_each_text(description -> 'unfitted');
    IF NOT statistics ?& ARRAY(SELECT jsonb_object_keys(knn._needed_statistics(description, scaling))) THEN
        RETURN (knn._statistics_of(description, scaling, knn._qualified_name(relation), statistics)).statistics;
    END IF;
    RETURN statistics;
END $$;

-- Whether ALTER TABLE has rewritten a locked table since the snapshot was taken, to which it then looks empty.
CREATE OR REPLACE FUNCTION knn._is_newer_than_snapshot(relation regclass) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    is_empty boolean;
BEGIN
    IF pg_relation_filenode(relation) = (SELECT relfilenode FROM pg_catalog.pg_class WHERE oid = relation) THEN
        RETURN false;
    END IF;
    EXECUTE format('SELECT NOT EXISTS (SELECT FROM %s)', relation) INTO is_empty;  -- VACUUM FULL keeps the rows visible
    RETURN is_empty;
END $$;
