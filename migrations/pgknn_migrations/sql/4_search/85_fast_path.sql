-- A fast path for the commonest searches: those with no filter and no settings of their own, on a dataset with an encoding.
--
-- The general path works out the space and plans its SQL on every call, which costs more than a search of a few thousand
-- rows. Here the plan is stored, and the SQL is static, in a function that is generated for the encoding. It gives the
-- same rows or null, and leaves every error and anything unusual to the general path.

CREATE OR REPLACE FUNCTION knn._search_function(encoding uuid) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'knn_data.' || knn._internal_name('search', encoding);

-- The statement that creates that function. Every role can read its text, so all that comes from the rows is an argument.
-- Postgres records no dependency on what a PL/pgSQL body names, so it blocks no DDL.
--
-- It picks the nearest encoded rows, and measures those that may be among the k nearest, and the tail. It returns them
-- sorted, each with the least encoded distance of the rows that it did not measure as its `lower_bound`.
CREATE OR REPLACE FUNCTION knn._search_function_sql(description jsonb, encoding knn._encodings, index knn._indexes) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $create$
DECLARE
    space knn._space := knn._space_of(description);
    id text := knn._id_sql(space.id);
    float32 text := knn._float32_distance_sql(space);
    distance text;
    lookup text;
    measure text;
    on_index text := 'RETURN NULL';
BEGIN
    space.numbers := ARRAY(SELECT format('coalesce(%s, $7[%s])', unfilled, axis) FROM unnest(space.unfilled) WITH ORDINALITY _ (unfilled, axis));
    distance := knn._axes_distance_sql(space, overflow_safe => false);
    IF encoding.is_learned THEN  -- a row's vector is looked up once, for its distance and its g
        lookup := format(', LATERAL (SELECT %s OFFSET 0) AS _knn_row (_knn_placed_axes)',
                          knn._learned_vector_sql(space, encoding.id, '_knn_search.tail'));
        space := knn._placed_space(space, '_knn_placed_axes');
        distance := knn._learned_distance_sql(space, overflow_safe => false);
    END IF;
    IF index.id IS NOT NULL THEN
        on_index := format(
            'SELECT array_agg(id), array_agg(distance), CASE WHEN count(*) = size THEN max(distance) END INTO ids, distances, last '
            'FROM (%s LIMIT size) AS picked; IF last IS NULL THEN RETURN NULL; END IF',
            knn._index_order_sql(space, index, 'query', '(has_target OR NOT voting) AND id <> ALL (tail)'));
        IF float32 IS NOT NULL AND index.type = 'vector' THEN  -- which spares reading the vector again
            float32 := format('coalesce(_knn.distances[array_position(_knn.ids, %s::text COLLATE "C")]%s, %s)',
                              id, CASE WHEN space.metric <> 'cosine' THEN ' * $6[1]' END, float32);
        END IF;
        distance := coalesce('CASE WHEN _knn_search.on_index THEN ' || float32 || ' ELSE ' || distance || ' END', distance);
    END IF;
    measure := format($f$
        SELECT array_agg(ROW(row_ctid, id::text, %s, target::text, distance, last, data, 1)::knn._candidate_row ORDER BY distance)
        INTO candidates FROM (SELECT ctid, %s, %%s, %s, %%s FROM %s WHERE %s AND (%s AND %s AND %%s) IS TRUE LIMIT _knn.most)
            AS candidate (row_ctid, id, target, distance, data)$f$,
        VARIADIC ARRAY(SELECT replace(part, '%', '%%') FROM unnest(ARRAY[
            CASE space.id ->> 'type' WHEN 'integer' THEN 'id::bigint' ELSE 'NULL' END, id, distance, concat(space.relation, ' AS stored', lookup),
            knn._id_test(space.relation::regclass, space.id, '_knn.ids || _knn_search.tail'), space.measurable,
            CASE WHEN space.partition_column IS NULL THEN 'true'
                 ELSE knn._partition_key_sql(space.partition_column) || ' COLLATE "C" = _knn_search.partition_key' END]) AS part));
    RETURN format($f$
        CREATE OR REPLACE FUNCTION %s(float8[], @vector@.vector[], text[], float8[], float8[], float8[], float8[], @vector@.vector,
                                      text, text[], int, int, int, float8, boolean, boolean) RETURNS knn._candidate_row[]
        LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS %L$f$,
        knn._search_function(encoding.id), format($body$
        #variable_conflict use_column
        <<_knn_search>> DECLARE
            query ALIAS FOR $8; partition_key ALIAS FOR $9; tail ALIAS FOR $10; max_tail ALIAS FOR $11; k ALIAS FOR $12;
            size ALIAS FOR $13; slack ALIAS FOR $14; voting ALIAS FOR $15; on_index ALIAS FOR $16;
        BEGIN <<_knn>> DECLARE
            ids text[]; distances float8[]; last float8; most int; candidates knn._candidate_row[];
        BEGIN
            PERFORM FROM %1$s WHERE false;  -- its lock comes first
            IF on_index THEN %2$s; ELSE %3$s; END IF;
            most := coalesce(width_bucket(distances[k] * %4$s + 3 * slack, distances), cardinality(ids), 0);
            last := coalesce(distances[most + 1], last);
            ids := ids[:most];
            most := most + max_tail;
            IF voting THEN %5$s; ELSE %6$s; END IF;
            RETURN CASE WHEN coalesce(cardinality(candidates), 0) < most AND to_regclass(%1$L) = %7$s THEN coalesce(candidates, '{}') END;
        END; END$body$,
        space.relation, on_index,
        CASE WHEN encoding.scale > 0 THEN knn._shortlist_sql(encoding, space, 'query', 'partition_key', 'voting', 'size', 'tail')
                                          || ' INTO ids, distances, last' ELSE 'RETURN NULL' END,
        format('%L::float8', 1 + 3 * knn._float32_error(encoding.width)),
        format(measure, knn._adjusted_sql(space, knn._target_sql(space, description ->> 'task' = 'regression')), 'NULL::jsonb',
               coalesce(quote_ident(space.target ->> 'stored'), 'NULL') || ' IS NOT NULL'),
        format(measure, knn._target_sql(space, false), knn._data_sql(description -> 'columns'), 'true'),
        format('%L::oid', description ->> 'relation')));
END $create$;

-- The stored plans that are of their dataset's present revision. OFFSET rules out a hash join, which would cost every call more.
CREATE OR REPLACE VIEW knn._readable_fast_paths WITH (security_barrier) AS
SELECT r.name, r.relation, p.description, p.space, p.predicate, p.target_sql, p.encoding,
    (SELECT i FROM knn._indexes i WHERE i.id = p.index) AS index
FROM knn._readable r, LATERAL (
    SELECT description, space, predicate, target_sql, index, e AS encoding FROM knn._encodings e, LATERAL (
        SELECT * FROM knn._fast_paths WHERE encoding = e.id AND revision = r.revision OFFSET 0) stored
    WHERE e.dataset = r.uuid AND e.in_service OFFSET 0) p
WHERE NOT r.secured;
GRANT SELECT ON knn._readable_fast_paths TO PUBLIC;

-- The tail, if a stored plan still holds. Up to the encoding's mark, upkeep has seen to the fit and the index's drift.
-- When there is none, the session notes the snapshot in a setting: while no transaction ends, nothing need be looked up again.
CREATE OR REPLACE FUNCTION knn._stored_plan_tail(relation regclass, encoding knn._encodings, index knn._indexes, state text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tail text[] := knn._tail(encoding, relation);
BEGIN
    IF knn._renamed_enum(encoding.enums, relation) IS NOT NULL OR index.id IS NOT NULL AND knn._index_relation(relation, index) IS NULL
       OR (tail <> '{}' OR NOT encoding.is_copy)
          AND (knn._is_fit_outdated(encoding.dataset) OR index.id IS NOT NULL AND knn._has_drifted(index)) THEN
        RETURN NULL;
    ELSIF tail = '{}' AND state IS NOT NULL AND NOT pg_is_in_recovery() THEN  -- a standby's snapshots do not show every commit
        state := set_config('pgknn.checked', state, false);
    END IF;
    RETURN tail;
END $$;

-- The plan for a call of a public function: the stored one where that will do.
CREATE OR REPLACE FUNCTION knn._plan_call(dataset text, k int, filter jsonb, exact boolean, changes jsonb, voting boolean)
RETURNS knn._search_plan LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    path knn._readable_fast_paths;
    description jsonb;
    state text;
    tail text[] := '{}';
BEGIN
    SELECT * INTO path FROM knn._readable_fast_paths
    WHERE name = dataset AND num_nonnulls(filter, changes) = 0 AND (predicate IS NOT NULL OR NOT voting) AND coalesce(k, 1) BETWEEN 1 AND 200;
    IF FOUND THEN
        state := CASE WHEN pg_current_xact_id_if_assigned() IS NULL THEN concat(pg_current_snapshot(), (path.encoding).id) END;
        IF (state = current_setting('pgknn.checked', true)) IS NOT TRUE THEN
            tail := knn._stored_plan_tail(path.relation, path.encoding, path.index, state);
        END IF;
        IF tail IS NOT NULL THEN
            description := path.description;
            IF description ? 'labels' THEN
                description := knn._with_current_labels(description, path.relation);
            END IF;
            RETURN ROW(description, description -> 'settings', path.space,
                       ROW(coalesce(k, knn._k_or_default(description -> 'settings')), NULL, path.predicate, path.target_sql, NULL,
                           false, false, voting AND description #>> '{settings,ties}' = 'share',
                           voting AND description ->> 'task' = 'regression', voting, path.encoding, tail, true, NULL)::knn._search_options,
                       CASE WHEN exact IS NOT TRUE THEN path.index END);
        END IF;
    END IF;
    RETURN knn._plan_search(knn._describe_with(dataset, changes), k, filter, exact, voting);
END $$;

-- The general plan for the same search, for when the generated function cannot answer.
CREATE OR REPLACE FUNCTION knn._planned_anew(stored knn._search_plan) RETURNS knn._search_plan LANGUAGE plpgsql STABLE AS $$
DECLARE
    plan knn._search_plan := knn._plan_search(knn._describe((stored.space).dataset, hold => true), (stored.options).k, NULL,
                                              (stored.index).id IS NULL, (stored.options).voting);
    options knn._search_options := plan.options;
BEGIN
    options.shares_ties := (stored.options).shares_ties;
    plan.options := options;
    RETURN plan;
END $$;

-- Calls the generated function.
CREATE OR REPLACE FUNCTION knn._generated_search(space knn._space, point knn._point, options knn._search_options, vector @vector@.vector,
                                                 size int, slack float8, on_index boolean) RETURNS knn._candidate_row[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    encoding knn._encodings := options.encoding;
    axes float8[];
    centers float8[];
    factors float8[];
    max_tail int := 2000;
    candidates knn._candidate_row[];
BEGIN
    IF encoding.factors IS NULL AND encoding.width >= 16 AND encoding.operator IN ('<->', '<=>') AND NOT encoding.lossy THEN  -- knn._vector_distance
        factors := space.factors[:1];
    ELSE  -- each row costs a loop, so for a long tail the general path's bounds are quicker
        axes := knn._point_axes(space, point);
        centers := space.centers;
        factors := space.factors;
        max_tail := 40000 / (cardinality(axes) + 30) + size;
    END IF;
    EXECUTE 'SELECT ' || knn._search_function(encoding.id) || '($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)'
    INTO candidates USING point.numbers, point.vectors, point.categories, axes, centers, factors, space.fills, vector,
                          point.partition_key, options.tail, max_tail, options.k, size, slack, options.voting, on_index;
    RETURN candidates;
END $$;

-- Its candidates from one pass over the index. Null if that does not keep the recall.
CREATE OR REPLACE FUNCTION knn._generated_index_search(space knn._space, point knn._point, options knn._search_options, index knn._indexes,
                                                       vector @vector@.vector, slack float8) RETURNS knn._candidate_row[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    ef_search bigint := knn._ef_search_for(options.k, options.k, index.k, index.ef_search);
    size int := knn._index_rows(space, options, index);
    relation regclass := knn._index_relation(CASE WHEN index.encoding IS NULL THEN space.relation::regclass END, index);
    entries bigint := pg_stat_get_xact_tuples_returned(relation);
    saved_settings text[];
    candidates knn._candidate_row[];
BEGIN
    IF index.lossy OR ef_search > 1000 OR space.partition_column IS NOT NULL THEN
        RETURN NULL;
    END IF;
    saved_settings := knn._swap_settings(ARRAY[['hnsw.ef_search', ef_search::text], ['hnsw.iterative_scan', 'off']]);
    candidates := knn._generated_search(space, point, options, vector, size, slack, on_index => true);
    saved_settings := knn._swap_settings(saved_settings);
    entries := nullif(pg_stat_get_xact_tuples_returned(relation) - entries, 0) * options.k / size;
    RETURN CASE WHEN knn._ef_search_for(entries, options.k, index.k, index.ef_search) <= ef_search AND entries IS NOT NULL
                     AND knn._can_rank(space, index, candidates, options.k) THEN candidates END;
END $$;

-- Runs a stored plan. `neighbors` is null if the general path must answer.
CREATE OR REPLACE FUNCTION knn._fast_search(plan knn._search_plan, point knn._point, OUT neighbors knn._candidate_row[], OUT exact boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    options knn._search_options := plan.options;
    encoding knn._encodings := options.encoding;
    vector @vector@.vector;
    slack float8;
    candidates knn._candidate_row[];
BEGIN
    IF options.k > 50 AND NOT options.voting THEN  -- the data of so many rows may not fit one array
        RETURN;
    ELSIF encoding.is_learned THEN
        IF knn._is_long_tail(plan.space, options.tail) THEN
            RETURN;
        END IF;
        point := knn._placed_point(plan.space, point);
    ELSIF array_position(point.numbers, NULL) IS NOT NULL THEN
        point := knn._filled_point(plan.space, point);
    END IF;
    vector := knn._encode_point(encoding, point);
    slack := knn._rounding_slack(encoding, vector);
    exact := (plan.index).id IS NULL OR NOT knn._suits_index(encoding, point)
                                        AND (point.partition_key IS NULL OR plan.settings ->> 'algorithm' <> 'hnsw');
    IF NOT exact THEN
        candidates := knn._generated_index_search(plan.space, point, options, plan.index, vector, slack);
    ELSE
        candidates := knn._generated_search(plan.space, point, options, vector, knn._shortlist_size(options.k), slack, on_index => false);
        -- With no bound it has measured every row. Only a partition may have fewer than k.
        IF (CASE WHEN candidates[1].lower_bound IS NULL
                 THEN cardinality(candidates) >= CASE WHEN point.partition_key IS NULL THEN options.k ELSE 1 END
                 ELSE knn._lookahead(candidates[options.k].distance) < knn._least_distance(encoding, candidates[1].lower_bound, slack) END)
           IS NOT TRUE THEN
            RETURN;
        END IF;
    END IF;
    IF candidates IS NOT NULL THEN
        neighbors := knn._select_neighbors(candidates, options);
        neighbors := coalesce(knn._as_arcs(neighbors, (plan.space).radius), neighbors);
    END IF;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR syntax_error_or_access_rule_violation THEN
    neighbors := NULL;
END $$;
