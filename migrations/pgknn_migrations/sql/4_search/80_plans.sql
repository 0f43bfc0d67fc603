-- Planning a search from a call's arguments, and running the plan for one query.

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
    ELSIF description ? 'learned_metric' AND coalesce(settings -> 'metric', '"learned"') = '"learned"'
          AND settings -> 'feature_weights' <> description #> '{settings,feature_weights}' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" has a learned metric, which one call''s feature_weights cannot change.', dataset),
            HINT = 'Compare fewer features with features, or give the call another metric.';
    END IF;
    IF jsonb_typeof(settings) = 'object' AND settings ? 'features' THEN
        RETURN knn._with_compared(knn._with_settings(description, settings - 'features'), settings -> 'features');
    END IF;
    RETURN CASE WHEN settings IS NULL THEN description ELSE knn._with_settings(description, settings) END;
END $$;

-- SQL for a row's target, as a number if the vote `averages`.
CREATE OR REPLACE FUNCTION knn._target_sql(space knn._space, averages boolean) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN averages THEN knn._value_sql(space.target) ELSE knn._label_sql(space.target) END;

-- With `voting`, only rows that have a target are searched. A `trial` index is used in place of a ready one.
CREATE OR REPLACE FUNCTION knn._plan_search(description jsonb, k int, filter jsonb, exact boolean, voting boolean,
                                 trial knn._indexes DEFAULT NULL)
RETURNS knn._search_plan LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings jsonb := description -> 'settings';
    space knn._space := knn._space_of(description);
    predicate text := knn._where(description, filter);
    has_filter boolean := predicate <> 'true';
    averages boolean := voting AND description ->> 'task' = 'regression';
    private_fit jsonb := knn._private_fit(description);
    encoding knn._encodings;
    tail text[];
    index knn._indexes;
BEGIN
    k := coalesce(k, knn._k_or_default(settings));
    IF k NOT BETWEEN 1 AND @max_k@ THEN
        RAISE USING ERRCODE = CASE WHEN k < 1 THEN '22023' ELSE '54000' END,
            MESSAGE = format('k is %s in a search of dataset %L', k, space.dataset),
            HINT = 'Choose k from 1 to @max_k:,@.';
    END IF;
    IF space.measurable <> 'true' THEN
        predicate := format('%s AND %s', predicate, space.measurable);
    END IF;
    IF voting THEN
        IF space.target IS NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('Dataset %L has no target, so there is nothing to predict', space.dataset),
                HINT = 'Use knn.neighbors, or create the dataset with a target.';
        END IF;
        predicate := format('%s AND %I IS NOT NULL', predicate, space.target ->> 'stored');
    END IF;
    encoding := CASE WHEN description ? 'compared' THEN NULL
                     WHEN trial.encoding IS NULL THEN knn._current_encoding((description ->> 'uuid')::uuid, space)
                     ELSE (SELECT e.encoding FROM knn._readable_encodings e WHERE e.id = trial.encoding) END;
    IF encoding.is_copy THEN
        tail := knn._tail(encoding, space.relation::regclass);
    END IF;
    IF settings ->> 'algorithm' = 'hnsw' THEN  -- in any partition
        encoding.large_partitions := NULL;
    END IF;
    IF exact IS NOT TRUE AND NOT description ? 'compared' THEN
        index := coalesce(trial, knn._ready_index(description, space));
        IF index.ef_search::bigint * k > 1000 * index.k  -- this k would need an ef_search above pgvector's limit
           OR index.encoding IS NOT NULL AND tail IS NULL THEN
            index := NULL;
        ELSIF index.held_out IS NOT NULL THEN
            predicate := format('%s AND %s', predicate, knn._trial_predicate(space, index, knn._id_sql(space.id)));
        END IF;
    END IF;
    RETURN ROW(description, settings, space,
               ROW(k, NULL, predicate, knn._target_sql(space, averages), NULL, has_filter, false,
                   voting AND settings ->> 'ties' = 'share', averages, voting, encoding, tail, false, private_fit)::knn._search_options,
               index);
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

CREATE OR REPLACE FUNCTION knn._neighbor_rows(plan knn._search_plan, point knn._point) RETURNS SETOF knn.neighbor
LANGUAGE plpgsql STABLE AS $$
DECLARE
    options knn._search_options := plan.options;
    nearest record;
    data_sql text;
    neighbor knn._candidate_row;
    rank int := 0;
    partial record;
BEGIN
    IF knn._may_be_partial(plan.description, point) THEN
        partial := knn._for_query(plan, point);
        plan := partial.plan;
        point := partial.point;
        options := plan.options;
    END IF;
    IF options.is_stored THEN
        nearest := knn._fast_search(plan, point);
        IF nearest.neighbors IS NULL THEN
            RETURN QUERY SELECT * FROM knn._neighbor_rows(knn._planned_anew(plan), point);
            RETURN;
        END IF;
    ELSE
        data_sql := knn._data_sql(plan.description -> 'columns');
        -- An index search reads the data of a few rows as it goes. Many would not fit one array, and a scan, as of
        -- the tail, would read all.
        options.data_sql := CASE WHEN options.k <= 50 AND (options.tail <> '{}') IS NOT TRUE THEN data_sql END;
        nearest := knn._nearest(plan.space, point, options, plan.index);
        IF nearest.exact OR options.data_sql IS NULL THEN
            RETURN QUERY EXECUTE format(
                'SELECT ordinality::int, id, target, distance, (SELECT %s FROM %s AS stored WHERE ctid = neighbor.row_ctid), $2 '
                'FROM unnest($1) WITH ORDINALITY AS neighbor', data_sql, (plan.space).relation)
            USING nearest.neighbors, nearest.exact;
            RETURN;
        END IF;
    END IF;
    FOREACH neighbor IN ARRAY nearest.neighbors LOOP
        rank := rank + 1;
        RETURN NEXT ROW(rank, neighbor.id, neighbor.target, neighbor.distance, neighbor.data, nearest.exact)::knn.neighbor;
    END LOOP;
END $$;

-- The rows that vote. A k that someone chose must not exceed the dataset, though under a filter or in a partition
-- any number will do.
CREATE OR REPLACE FUNCTION knn._voters(plan knn._search_plan, point knn._point, k int) RETURNS knn._candidate_row[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    voters knn._candidate_row[];
    usable bigint;
BEGIN
    IF (plan.options).is_stored THEN
        voters := (knn._fast_search(plan, point)).neighbors;
        IF voters IS NOT NULL THEN
            RETURN voters;
        END IF;
        plan := knn._planned_anew(plan);
    END IF;
    voters := (knn._nearest(plan.space, point, plan.options, plan.index)).neighbors;
    k := coalesce(k, (plan.settings ->> 'k')::int);
    IF cardinality(voters) < k AND (plan.space).partition_column IS NULL THEN
        usable := (SELECT coalesce(sum(count), 0) FROM unnest(voters));
        IF usable < k AND NOT (plan.options).has_filter AND NOT row_security_active((plan.space).relation) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('k is %s, but dataset %L has only %s usable rows', k, (plan.space).dataset, usable),
                HINT = 'Lower k or add rows.';
        END IF;
    END IF;
    RETURN voters;
END $$;

-- The space to vote in. Classes are balanced within the query's partition.
CREATE OR REPLACE FUNCTION knn._voting_space(plan knn._search_plan, point knn._point) RETURNS knn._space LANGUAGE plpgsql STABLE AS $$
DECLARE
    space knn._space := plan.space;
BEGIN
    IF space.partition_column IS NOT NULL AND plan.settings ->> 'class_weight' = 'balanced' THEN
        space.relation := format('(SELECT * FROM %s WHERE %s) AS partition', space.relation,
                                 knn._in_partitions_sql(space.relation, space.partition_column, ARRAY[point.partition_key]));
    END IF;
    RETURN space;
END $$;

-- Null for a null query.
CREATE OR REPLACE FUNCTION knn._predict(plan knn._search_plan, query anyelement, k int) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    point knn._point := knn._query_point(plan.space, query);
    partial record;
BEGIN
    IF point IS NULL THEN
        RETURN NULL;
    ELSIF knn._may_be_partial(plan.description, point) THEN
        partial := knn._for_query(plan, point);
        plan := partial.plan;
        point := partial.point;
    END IF;
    RETURN knn._vote(knn._voting_space(plan, point), plan.settings, knn._voters(plan, point, k), plan.options);
END $$;
