-- A fast path for the commonest searches: those with no filter and no settings of their own, on a dataset with an encoding.
--
-- The general path works out the space and plans its SQL on every call, which costs more than a search of a few thousand
-- rows. Here the space is stored, and the SQL is static, in a function that is generated for the encoding. It gives the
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
    measure text;
    on_index text := 'RETURN NULL';
BEGIN
    space.numbers := ARRAY(SELECT format('coalesce(%s, $7[%s])', unfilled, axis) FROM unnest(space.unfilled) WITH ORDINALITY _ (unfilled, axis));
    distance := format('knn._distance(%L, %L, %s, $4, $5, $6)', space.metric, space.p, knn._row_axes_sql(space));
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
        INTO candidates FROM (SELECT ctid, %s, %%s, %s, %%s FROM %s AS stored WHERE %s AND (%s AND %s AND %%s) IS TRUE LIMIT _knn.most)
            AS candidate (row_ctid, id, target, distance, data)$f$,
        VARIADIC ARRAY(SELECT replace(part, '%', '%%') FROM unnest(ARRAY[
            CASE space.id ->> 'type' WHEN 'integer' THEN 'id::bigint' ELSE 'NULL' END, id, distance, space.relation,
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
        format(measure, knn._target_sql(space, description ->> 'task' = 'regression'), 'NULL::jsonb',
               coalesce(quote_ident(space.target ->> 'stored'), 'NULL') || ' IS NOT NULL'),
        format(measure, knn._target_sql(space, false), knn._data_sql(description -> 'columns'), 'true'),
        format('%L::oid', description ->> 'relation')));
END $create$;

CREATE OR REPLACE VIEW knn._readable_fast_paths WITH (security_barrier) AS
SELECT r.name, r.relation, p.settings, p.space, p.averages, e AS encoding, (SELECT i FROM knn._indexes i WHERE i.id = p.index) AS index
FROM knn._readable r JOIN knn._encodings e ON e.dataset = r.uuid AND e.in_service JOIN knn._fast_paths p ON p.encoding = e.id
WHERE p.revision = r.revision AND NOT r.secured AND r.rows IS NOT NULL;
GRANT SELECT ON knn._readable_fast_paths TO PUBLIC;

-- `neighbors` is null if the general path must answer. The `plan` has only what a vote reads.
CREATE OR REPLACE FUNCTION knn._fast_search(dataset text, query anyelement, k int, filter jsonb, exact boolean, changes jsonb, voting boolean,
                                            OUT plan knn._search_plan, OUT point knn._point, OUT neighbors knn._candidate_row[],
                                            OUT on_index boolean)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    relation regclass;
    settings jsonb;
    space knn._space;
    options knn._search_options;
    encoding knn._encodings;
    index knn._indexes;
    path record;
    tail text[];
    vector @vector@.vector;
    slack float8;
    size int;
    max_tail int;
    axes float8[];
    ef_search bigint;
    entries bigint;
    saved_settings text[];
    candidates knn._candidate_row[];
BEGIN
    SELECT * INTO path FROM knn._readable_fast_paths WHERE name = dataset AND num_nonnulls(filter, changes) = 0;
    IF NOT FOUND OR num_nonnulls(query) = 0 THEN
        RETURN;
    END IF;
    relation := path.relation;
    settings := path.settings;
    space := path.space;
    encoding := path.encoding;
    k := coalesce(k, (settings ->> 'k')::int, @default_k@);
    tail := knn._tail(encoding, relation);
    IF tail IS NULL OR k NOT BETWEEN 1 AND (CASE WHEN voting THEN 200 ELSE 50 END) OR voting AND path.averages IS NULL
       OR knn._renamed_enum(encoding.enums, relation) IS NOT NULL THEN
        RETURN;
    END IF;
    point := knn._query_point(space, query);
    vector := knn._encode_point(encoding, point);
    slack := knn._rounding_slack(encoding, vector);
    options.k := k;
    options.shares_ties := voting AND settings ->> 'ties' = 'share';
    options.averages := voting AND path.averages;
    size := knn._shortlist_size(k);
    -- Each row of the tail costs a loop over its axes. For many, the general path's bounds are quicker.
    max_tail := 40000 / (encoding.width + 30) + 1;

    on_index := (path.index).id IS NOT NULL AND exact IS NOT TRUE
        AND (settings ->> 'algorithm' = 'hnsw' AND space.partition_column IS NOT NULL OR knn._suits_index(encoding, point));
    IF on_index THEN
        index := path.index;
        ef_search := knn._ef_search_for(k, k, index.k, index.ef_search);
        IF index.lossy OR ef_search > 1000 OR space.partition_column IS NOT NULL OR knn._has_drifted(index)
           OR knn._index_relation(relation, index) IS NULL THEN
            RETURN;
        END IF;
        size := knn._index_rows(space, options, index);
        entries := pg_stat_get_xact_tuples_returned(knn._index_relation(relation, index));
        saved_settings := knn._swap_settings(ARRAY[['hnsw.ef_search', ef_search::text], ['hnsw.iterative_scan', 'off']]);
    END IF;
    IF on_index AND knn._float32_distance_sql(space) IS NOT NULL THEN
        max_tail := 1000;
    ELSE
        axes := knn._point_axes(space, point);
    END IF;
    EXECUTE 'SELECT ' || knn._search_function(encoding.id) || '($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)'
    INTO candidates USING point.numbers, point.vectors, point.categories, axes, space.centers, space.factors, space.fills, vector,
                          point.partition_key, tail, max_tail, k, size, slack, voting, on_index;

    IF on_index THEN
        saved_settings := knn._swap_settings(saved_settings);
        entries := nullif(pg_stat_get_xact_tuples_returned(knn._index_relation(relation, index)) - entries, 0);
        IF (knn._ef_search_for(entries * k / size, k, index.k, index.ef_search) <= ef_search
            AND knn._can_rank(space, index, candidates, k)) IS NOT TRUE THEN
            RETURN;
        END IF;
    ELSIF (CASE WHEN candidates[1].lower_bound IS NULL THEN candidates[k].count = 1 OR space.partition_column IS NOT NULL
                ELSE knn._lookahead(candidates[k].distance) < knn._least_distance(encoding, candidates[1].lower_bound, slack) END)
          IS NOT TRUE OR candidates IS NULL OR candidates = '{}' THEN
        RETURN;
    END IF;
    neighbors := knn._select_neighbors(candidates, options);
    plan.settings := settings;
    plan.space := space;
    plan.options := options;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR syntax_error_or_access_rule_violation THEN
    neighbors := NULL;
END $$;

-- The rows that vote on a query, by the fast path or else the general one. They are null for a null query. The plan's space
-- is the one to vote in.
CREATE OR REPLACE FUNCTION knn._find_voters(dataset text, query anyelement, k int, filter jsonb, exact boolean, settings jsonb,
                                            OUT plan knn._search_plan, OUT voters knn._candidate_row[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    fast record := knn._fast_search(dataset, query, k, filter, exact, settings, voting => true);
    point knn._point := fast.point;
BEGIN
    voters := fast.neighbors;
    IF voters IS NOT NULL THEN
        plan := fast.plan;
    ELSE
        plan := knn._plan_search(knn._describe_with(dataset, settings), k, filter, exact, voting => true);
        IF num_nonnulls(query) = 0 THEN
            RETURN;
        END IF;
        point := knn._query_point(plan.space, query);
        voters := knn._voters(plan, point, k);
    END IF;
    IF plan.settings ->> 'class_weight' = 'balanced' THEN
        plan.space := knn._voting_space(plan, point);
    END IF;
END $$;
