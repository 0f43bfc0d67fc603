-- Planning a search from a call's arguments.

-- The description with one call's settings and features, if it gives any.
CREATE OR REPLACE FUNCTION knn._describe_with(dataset text, settings jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    description jsonb := knn._describe(dataset, hold => true);
BEGIN
    IF knn._awaits_metric(description) AND coalesce(settings ->> 'metric', 'learned') = 'learned' THEN
        PERFORM knn._note_unlearned(description);
    ELSIF settings ->> 'metric' = 'learned' AND NOT description ? 'learned_metric' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('Dataset "%s" has no learned metric that role "%s" may use, and SQL cannot learn one for a call.', dataset, current_user),
            HINT = 'Its owner can call knn.configure with metric => ''learned''. It then serves roles that may read every row, '
                   'and in a partitioned dataset any reader.';
    END IF;
    IF jsonb_typeof(settings) = 'object' AND settings ? 'features' THEN
        RETURN knn._with_compared(knn._with_settings(description, settings - 'features'), settings -> 'features');
    END IF;
    RETURN CASE WHEN settings IS NULL THEN description ELSE knn._with_settings(description, settings) END;
END $$;

-- SQL for a row's target, as a number if the vote `averages`.
CREATE OR REPLACE FUNCTION knn._target_sql(space knn._space, averages boolean) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN averages THEN knn._value_sql(space.target) ELSE knn._label_sql(space.target) END;

-- SQL for the rows that any search may find: those that can be measured, and with `voting` have a target.
CREATE OR REPLACE FUNCTION knn._eligible_sql(space knn._space, voting boolean) RETURNS text LANGUAGE sql STABLE
RETURN space.measurable || CASE WHEN voting THEN ' AND ' || quote_ident(space.target ->> 'stored') || ' IS NOT NULL' ELSE '' END;

-- A call's arguments, checked, as the options of a plain scan.
CREATE OR REPLACE FUNCTION knn._options_for(description jsonb, space knn._space, k int, filter jsonb, voting boolean)
RETURNS knn._search_options LANGUAGE plpgsql STABLE AS $$
DECLARE
    conditions text := CASE WHEN filter IS NOT NULL THEN nullif(knn._where(description, filter), 'true') END;
    averages boolean := voting AND description ->> 'task' = 'regression';
BEGIN
    k := coalesce(k, knn._k_or_default(description -> 'settings'));
    IF k NOT BETWEEN 1 AND @max_k@ THEN
        RAISE USING ERRCODE = CASE WHEN k < 1 THEN '22023' ELSE '54000' END,
            MESSAGE = format('k is %s in a search of dataset %L', k, space.dataset),
            HINT = 'Choose k from 1 to @max_k:,@.';
    ELSIF voting AND space.target IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset %L has no target, so there is nothing to predict', space.dataset),
            HINT = 'Use knn.neighbors, or create the dataset with a target.';
    END IF;
    RETURN ROW(k, NULL, concat_ws(' AND ', conditions, knn._eligible_sql(space, voting)), knn._target_sql(space, averages), NULL,
               conditions IS NOT NULL, false, voting AND description #>> '{settings,ties}' = 'share', averages, voting,
               NULL, NULL, false, NULL)::knn._search_options;
END $$;

-- The general plan. A `trial` index is used in place of a ready one.
CREATE OR REPLACE FUNCTION knn._plan_search(description jsonb, k int, filter jsonb, exact boolean, voting boolean,
                                 trial knn._indexes DEFAULT NULL)
RETURNS knn._search_plan LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings jsonb := description -> 'settings';
    space knn._space := knn._space_of(description);
    options knn._search_options := knn._options_for(description, space, k, filter, voting);
    encoding knn._encodings;
    index knn._indexes;
BEGIN
    encoding := CASE WHEN description ? 'compared' THEN NULL
                     WHEN trial.encoding IS NULL THEN knn._current_encoding((description ->> 'uuid')::uuid, space)
                     ELSE (SELECT e.encoding FROM knn._readable_encodings e WHERE e.id = trial.encoding) END;
    IF encoding.is_copy THEN
        options.tail := knn._tail(encoding, space.relation::regclass);
    END IF;
    IF settings ->> 'algorithm' = 'hnsw' THEN  -- in any partition
        encoding.large_partitions := NULL;
    END IF;
    IF exact IS NOT TRUE AND NOT description ? 'compared' THEN
        index := coalesce(trial, knn._ready_index(description, space));
        IF index.ef_search::bigint * options.k > 1000 * index.k  -- this k would need an ef_search above pgvector's limit
           OR index.encoding IS NOT NULL AND options.tail IS NULL THEN
            index := NULL;
        ELSIF index.held_out IS NOT NULL THEN
            options.predicate := format('%s AND %s', options.predicate, knn._trial_predicate(space, index, knn._id_sql(space.id)));
        END IF;
    END IF;
    options.encoding := encoding;
    options.private_fit := knn._private_fit(description);
    RETURN ROW(description, settings, space, options, index);
END $$;

-- The options with the row of this id, if any, left out.
CREATE OR REPLACE FUNCTION knn._leaving_out(space knn._space, options knn._search_options, id text) RETURNS knn._search_options
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF id IS NOT NULL THEN
        options.predicate := format('%s AND NOT (%s)', options.predicate, knn._has_id_sql(space.relation, space.id, id));
    END IF;
    RETURN options;
END $$;

-- SQL for a stored row as jsonb, under the user's column names. Vectors are left out, since they would dwarf the rest.
CREATE OR REPLACE FUNCTION knn._data_sql(columns jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    objects text[] := '{}';
    pairs text[] := '{}';
    col jsonb;
BEGIN
    FOR i IN 0 .. jsonb_array_length(columns) - 1 LOOP
        col := columns -> i;
        CONTINUE WHEN col ->> 'type' = 'vector' OR col ? 'parts';
        IF cardinality(pairs) = 50 THEN  -- a function takes 100 arguments
            objects := objects || array_to_string(pairs, ', ');
            pairs := '{}';
        END IF;
        pairs := pairs || format(CASE WHEN col ->> 'type' = 'timestamptz' OR col ->> 'kind' = 'other'
                                      THEN '%L, knn._as_json(%I)' ELSE '%L, %I' END, col ->> 'name', col ->> 'stored');
    END LOOP;
    RETURN format('jsonb_build_object(%s)',
                  array_to_string(objects || array_to_string(pairs, ', '), ') || jsonb_build_object('));
END $$;
