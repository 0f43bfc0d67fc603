-- The function that is generated for an encoding. Its SQL is static, so a session plans it once, where the general path plans
-- on every call, which costs more than a search of a few thousand rows.

CREATE OR REPLACE FUNCTION knn._search_function(encoding uuid) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'knn_data.' || knn._internal_name('search', encoding);

-- The statement that creates it. Every role can read its text, so all that comes from the rows is an argument.
-- Postgres records no dependency on what a PL/pgSQL body names, so it blocks no DDL.
--
-- It picks the nearest encoded rows, and of those and the tail keeps the ones that pass any `predicate`. It measures those that
-- may be among the k nearest, and returns them sorted, each with the least encoded distance of the rest as its `lower_bound`.
-- With `counts`, where the encoded distances leave no doubt which are the k nearest and one label leads among them, it measures
-- nothing, and returns them as one group with that label and no distance, whose `lower_bound` is their least encoded one.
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
            'SELECT array_agg(id), array_agg(distance) INTO ids, distances FROM (%s LIMIT size) AS picked; '
            'last := distances[size]; IF last IS NULL THEN RETURN NULL; END IF',
            knn._index_order_sql(space, index, 'query', '(has_target OR NOT voting) AND id <> ALL (tail)'));
        IF float32 IS NOT NULL AND index.type = 'vector' THEN  -- which spares reading the vector again
            float32 := format('coalesce(_knn.distances[array_position(_knn.ids, %s::text COLLATE "C")]%s, %s)',
                              id, CASE WHEN space.metric <> 'cosine' THEN ' * $6[1]' END, float32);
        END IF;
        distance := coalesce('CASE WHEN _knn_search.on_index THEN ' || float32 || ' ELSE ' || distance || ' END', distance);
    END IF;
    measure := format($f$
        candidates := ARRAY(SELECT ROW(row_ctid, id::text, %s, target::text, distance, last, data, 1)::knn._candidate_row
        FROM (SELECT ctid, %s, %%s, %s, %%s FROM %s WHERE %s AND (%s AND %s AND %%s) IS TRUE LIMIT _knn.most)
            AS candidate (row_ctid, id, target, distance, data) ORDER BY distance)$f$,
        VARIADIC ARRAY(SELECT replace(part, '%', '%%') FROM unnest(ARRAY[
            CASE space.id ->> 'type' WHEN 'integer' THEN 'id::bigint' ELSE 'NULL' END, id, distance, concat(space.relation, ' AS stored', lookup),
            knn._id_test(space.relation::regclass, space.id, '_knn.ids || _knn_search.tail'),
            CASE WHEN space.partition_column IS NULL THEN 'true'
                 ELSE knn._partition_key_sql(space.partition_column) || ' COLLATE "C" = _knn_search.partition_key' END,
            space.measurable]) AS part));
    RETURN format($f$
        CREATE OR REPLACE FUNCTION %s(float8[], @vector@.vector[], text[], float8[], float8[], float8[], float8[], @vector@.vector,
                                      text, text[], int, int, int, float8, boolean, boolean, text, @vector@.vector[], boolean)
        RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS %L$f$,
        knn._search_function(encoding.id), format($body$
        #variable_conflict use_column
        <<_knn_search>> DECLARE
            query ALIAS FOR $8; partition_key ALIAS FOR $9; tail ALIAS FOR $10; max_tail ALIAS FOR $11; k ALIAS FOR $12;
            size ALIAS FOR $13; slack ALIAS FOR $14; voting ALIAS FOR $15; on_index ALIAS FOR $16; predicate ALIAS FOR $17;
            centers ALIAS FOR $18; counts ALIAS FOR $19;
        BEGIN <<_knn>> DECLARE
            ids text[]; distances float8[]; last float8; kept text[]; most int; leader text; candidates knn._candidate_row[];
        BEGIN
            PERFORM FROM %1$s WHERE false;  -- its lock comes first
            IF on_index THEN %2$s; ELSE %3$s; END IF;
            IF predicate IS NOT NULL THEN
                EXECUTE %8$L || predicate || ') IS TRUE)' INTO kept USING ids || tail;
                SELECT array_agg(id), array_agg(distance), ARRAY(SELECT id FROM unnest(tail) id WHERE id = ANY (kept)) INTO ids, distances, tail
                FROM unnest(ids, distances) AS picked (id, distance) WHERE id = ANY (kept);
                IF on_index AND coalesce(cardinality(ids), 0) < size - 1 THEN RETURN NULL; END IF;
            END IF;
            most := coalesce(width_bucket(distances[k] * %4$s + 3 * slack, distances), cardinality(ids), 0);
            last := coalesce(distances[most + 1], last);
            ids := ids[:most];
            IF counts AND most = k AND distances[k] < 1e14 THEN %9$s INTO leader; END IF;
            most := most + max_tail;
            IF leader IS NOT NULL THEN candidates := ARRAY[ROW(NULL, NULL, NULL, leader, NULL, distances[1], NULL, k)::knn._candidate_row];
            ELSIF voting THEN %5$s; ELSE %6$s; END IF;
            RETURN CASE WHEN cardinality(candidates) < most AND to_regclass(%1$L) = %7$s THEN candidates END;
        END; END$body$,
        space.relation, on_index,
        CASE WHEN encoding.scale > 0 THEN knn._shortlist_sql(encoding, space, 'query', 'partition_key', 'voting', 'size', 'tail', 'centers')
                                          || ' INTO ids, distances, last' ELSE 'RETURN NULL' END,
        format('%L::float8', 1 + 3 * knn._float32_error(encoding.width)),
        format(measure, knn._adjusted_sql(space, knn._target_sql(space, description ->> 'task' = 'regression')), 'NULL::jsonb',
               coalesce(quote_ident(space.target ->> 'stored'), 'NULL') || ' IS NOT NULL'),
        format(measure, knn._target_sql(space, false), knn._data_sql(description -> 'columns'), 'true'),
        format('%L::oid', description ->> 'relation'),
        format('SELECT ARRAY(SELECT %s::text FROM %s WHERE %s AND (', id, space.relation, knn._id_test(space.relation::regclass, space.id, '$1')),
        format('SELECT knn._plurality(ARRAY(SELECT %s COLLATE "C" FROM %s WHERE %s))', knn._target_sql(space, false), space.relation,
               knn._id_test(space.relation::regclass, space.id, '_knn.ids'))));
END $create$;

-- Calls it, under the planner settings of knn._fast_search. `predicate` is null if the options' own rules out no
-- row that the function would find.
CREATE OR REPLACE FUNCTION knn._generated_search(space knn._space, point knn._point, options knn._search_options, predicate text,
                                                 vector @vector@.vector, size int, slack float8, on_index boolean, counts boolean)
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    encoding knn._encodings := options.encoding;
    axes float8[];
    factors float8[];
    max_tail int := 2000;
    candidates knn._candidate_row[];
BEGIN
    IF encoding.factors IS NULL AND encoding.width >= 16 AND encoding.operator IN ('<->', '<=>') AND NOT encoding.lossy THEN  -- knn._vector_distance
        factors := space.factors[:1];
    ELSE  -- each row costs a loop, so for a long tail the general path's bounds are quicker
        axes := CASE WHEN space.metric = 'cosine' OR point.vectors <> '{}' OR point.categories <> '{}' THEN knn._point_axes(space, point)
                     ELSE point.numbers END;
        factors := space.factors;
        max_tail := 40000 / (cardinality(axes) + 30) + size;
    END IF;
    EXECUTE 'SELECT ' || knn._search_function(encoding.id) || '($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19)'
    INTO candidates USING point.numbers, point.vectors, point.categories, axes, space.centers, factors, space.fills, vector,
                          point.partition_key, options.tail, max_tail, options.k, size, slack, options.voting, on_index, predicate,
                          CASE WHEN NOT on_index THEN encoding.cell_centers END, counts;
    RETURN candidates;
END $$;

-- Its candidates from one pass over the index. Null if that does not keep the recall. A predicate may leave out only one row.
CREATE OR REPLACE FUNCTION knn._generated_index_search(space knn._space, point knn._point, options knn._search_options, predicate text,
                                                       index knn._indexes, vector @vector@.vector, slack float8)
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    ef_search bigint := knn._ef_search_for(options.k, options.k, index.k, index.ef_search);
    size int := knn._index_rows(space, options, index) + num_nonnulls(predicate);
    relation regclass := knn._index_relation(CASE WHEN index.encoding IS NULL THEN space.relation::regclass END, index);
    entries bigint := pg_stat_get_xact_tuples_returned(relation);
    saved_settings text[];
    candidates knn._candidate_row[];
BEGIN
    IF index.lossy OR ef_search > 1000 OR space.partition_column IS NOT NULL OR options.has_filter THEN
        RETURN NULL;
    END IF;
    saved_settings := knn._swap_settings(ARRAY[['hnsw.ef_search', ef_search::text], ['hnsw.iterative_scan', 'off']]);
    candidates := knn._generated_search(space, point, options, predicate, vector, size, slack, on_index => true, counts => false);
    saved_settings := knn._swap_settings(saved_settings);
    entries := nullif(pg_stat_get_xact_tuples_returned(relation) - entries, 0) * options.k / size;
    RETURN CASE WHEN knn._ef_search_for(entries, options.k, index.k, index.ef_search) <= ef_search AND entries IS NOT NULL
                     AND knn._can_rank(space, index, candidates, options.k) THEN candidates END;
END $$;
