-- Searching a partitioned dataset as a role that row-level security restricts.
--
-- The dataset's statistics and learned weights or metric tell of hidden rows, so that role may not read them: its fit is *private*.
-- It reads its own rows under its own policies, and hands them to the dataset's *owner function*, which measures them in the
-- dataset's space. That function is SECURITY DEFINER, and of the table it returns nothing that it was not given.

-- The description with those of the caller's settings that need no other statistics. The caller sees null for learned weights,
-- and only some of the class weights.
CREATE OR REPLACE FUNCTION knn._change_for_restricted(description jsonb, settings jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN knn._change_settings(description, settings - ARRAY[
    'scaling', CASE settings -> 'feature_weights' WHEN 'null' THEN 'feature_weights' END,
    CASE WHEN description #> '{settings,class_weight}' @> (settings -> 'class_weight') THEN 'class_weight' END]);

-- In the owner function: the description, for a session whose role may read the table.
CREATE OR REPLACE FUNCTION knn._describe_for_restricted(dataset_id uuid) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    dataset text := (SELECT name FROM knn._job_datasets
                     WHERE uuid = dataset_id AND has_table_privilege(knn._session_role(), relation, 'SELECT'));
BEGIN
    IF dataset IS NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" may not read this dataset.', knn._session_role()), HINT = 'It needs SELECT on its table.';
    END IF;
    RETURN knn._describe(dataset, hold => true);
END $$;

-- In the owner function: raises an error anew. Its context would quote SQL that has the fit, or hidden rows, in it.
CREATE OR REPLACE FUNCTION knn._raise_without_context(state text, message text, hint text) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF hint = '' THEN
        RAISE USING ERRCODE = state, MESSAGE = message;
    END IF;
    RAISE USING ERRCODE = state, MESSAGE = message, HINT = hint;
END $$;

-- In the owner function: the exact scan, over the rows given. Of `given` it reads no SQL text.
CREATE OR REPLACE FUNCTION knn._scan_visible_rows(dataset_id uuid, point knn._point, given knn._search_options, rows knn._visible_row[])
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    space knn._space := knn._space_of(knn._with_pattern(
        knn._change_for_restricted(knn._describe_for_restricted(dataset_id), given.private_fit -> 'settings'), given.private_fit));
    options knn._search_options;
    placed record;
    hint text;
BEGIN
    SELECT given.k, given.radius, given.shares_ties, given.averages, 'true', 'target'
    INTO options.k, options.radius, options.shares_ties, options.averages, options.predicate, options.target_sql;
    point := knn._filled_point(space, point);
    space.id := jsonb_build_object('stored', 'id', 'type', CASE space.id ->> 'type' WHEN 'integer' THEN 'integer' ELSE 'text' END);
    space.given_rows := rows;
    space.relation := format('(SELECT row_ctid AS ctid, id::%s, target, numbers, vectors, categories FROM unnest($7)) AS visible',
                             knn._value_type(space.id));
    space.rows := least(cardinality(rows), 1000);  -- more would have the scan sample a table
    space.numbers := ARRAY(SELECT format('coalesce(numbers[%s], %L)', axis, fill) FROM unnest(space.fills) WITH ORDINALITY _ (fill, axis));
    space.vectors := ARRAY(SELECT format('vectors[%s]', i) FROM generate_series(1, cardinality(space.vectors)) i);
    space.categories := ARRAY(SELECT format('categories[%s]', i) FROM generate_series(1, cardinality(space.categories)) i);
    IF space.radius IS NOT NULL THEN
        options.radius := knn._chord(options.radius, space.radius);
        RETURN knn._as_arcs(knn._exact_search(space, point, options), space.radius);
    END IF;
    placed := knn._place(space, point, options);
    RETURN knn._exact_search(placed.space, placed.point, placed.options);
EXCEPTION WHEN OTHERS OR query_canceled THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    PERFORM knn._raise_without_context(SQLSTATE, SQLERRM, hint);
END $$;

-- The options' `private_fit` for a description, or null if the caller's own space is the right one: for another scaling than
-- the dataset's, and where distances depend on nothing private, as for a lone vector.
CREATE OR REPLACE FUNCTION knn._private_fit(description jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN CASE WHEN CASE description #>> '{settings,metric}'
                 WHEN 'learned' THEN description -> 'fit' ? 'private_scaling' AND description -> 'learned_metric' ? 'id'
                 ELSE description #> '{fit,private_scaling}' = description #> '{settings,scaling}'
                      AND (description -> 'options' ? 'learned' OR knn._needed_statistics(description, description #>> '{settings,scaling}') <> '{}') END
            THEN jsonb_build_object('uuid', description -> 'uuid', 'settings', description -> 'settings', 'compared', description -> 'compared') END;

-- As knn._exact_search, for the restricted role. The point's missing numbers are null.
CREATE OR REPLACE FUNCTION knn._private_search(space knn._space, point knn._point, options knn._search_options)
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    rows knn._visible_row[];
    neighbors knn._candidate_row[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT ROW(ctid, %s::text, %s::text, %s)::knn._visible_row FROM %s WHERE %s)', knn._id_sql(space.id),
                   options.target_sql, knn._point_sql(space, space.unfilled), space.relation, options.predicate) INTO rows;
    EXECUTE format('SELECT %s($1, $2, $3)', knn._owner_function((options.private_fit ->> 'uuid')::uuid))
    INTO neighbors USING point, options, rows;
    RETURN neighbors;
END $$;
