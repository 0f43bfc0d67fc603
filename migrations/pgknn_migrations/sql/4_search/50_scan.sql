-- The exact search: a sequential scan that keeps a short list of candidates, and a second one if that may lack a neighbour.
--
-- `distance_sql` and `bound_sql` come from knn._distance_sql, and `axes` from knn._point_axes.

-- Runs a query whose columns are row_ctid, id, target, distance, lower_bound, data and count. Sorted by distance.
CREATE OR REPLACE FUNCTION knn._fetch_candidates(space knn._space, point knn._point, axes float8[], query text)
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    candidates knn._candidate_row[];
BEGIN
    EXECUTE format(
        'SELECT array_agg(ROW(row_ctid, id::text, %s, target::text, distance, lower_bound, data, count)::knn._candidate_row '
        'ORDER BY distance) FROM (%s) AS candidate (row_ctid, id, target, distance, lower_bound, data, count)',
        CASE space.id ->> 'type' WHEN 'integer' THEN 'id::bigint' ELSE 'NULL' END,
        query)
    INTO candidates USING point.numbers, point.vectors, point.categories, axes, space.centers, space.factors, space.given_rows;
    RETURN coalesce(candidates, '{}');
END $$;

-- SQL for every row that passes the predicate, in the columns that knn._fetch_candidates reads.
CREATE OR REPLACE FUNCTION knn._candidates_sql(space knn._space, options knn._search_options, distance_sql text, bound_sql text)
RETURNS text LANGUAGE sql STABLE
RETURN format('SELECT ctid, %s, %s, %s, %s, NULL::jsonb, 1 FROM %s WHERE %s', knn._id_sql(space.id),
              options.target_sql, distance_sql, coalesce(bound_sql, 'NULL::float8'), space.relation, options.predicate);

-- SQL for those of them within `radius`, to follow FROM.
CREATE OR REPLACE FUNCTION knn._within_sql(space knn._space, options knn._search_options, distance_sql text, bound_sql text,
                                radius float8) RETURNS text LANGUAGE sql STABLE
RETURN format('(%s AND %s <= %L OFFSET 0) AS near (row_ctid, id, target, distance, lower_bound, data, count) WHERE distance <= %3$L',
              knn._candidates_sql(space, options, distance_sql, NULL), coalesce(bound_sql, distance_sql), radius);

-- The neighbours when more rows tie with the k-th than the short list holds. Shared ties come back as groups.
CREATE OR REPLACE FUNCTION knn._scan_ties(space knn._space, point knn._point, axes float8[], options knn._search_options,
                               within_sql text) RETURNS knn._candidate_row[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF options.shares_ties THEN
        RETURN knn._select_neighbors(knn._fetch_candidates(space, point, axes, format(
            'SELECT NULL::tid, NULL::text, %s, distance, NULL::float8, NULL::jsonb, count(*) FROM %s GROUP BY distance%s',
            CASE WHEN options.averages THEN 'sum(target::float8) / count(*)' ELSE 'target::text COLLATE "C"' END, within_sql,
            CASE WHEN NOT options.averages THEN ', 3' END)), options);
    END IF;
    -- Of the rows at exactly one distance, only the first k by id can be listed.
    RETURN knn._first_k(knn._fetch_candidates(space, point, axes, format(
        'SELECT row_ctid, id, target, distance, lower_bound, data, count '
        'FROM (SELECT *, row_number() OVER (PARTITION BY distance ORDER BY %s) AS rank FROM %s) AS ranked WHERE rank <= %s',
        CASE space.id ->> 'type' WHEN 'integer' THEN 'id' ELSE 'id::text COLLATE "C"' END, within_sql, options.k)), options.k);
END $$;

-- The predicate, with tests that prune most rows cheaply. The k-th distance in a sample is no less than the true one,
-- and no single feature of a neighbour adds more than that. The most selective features are tested first.
CREATE OR REPLACE FUNCTION knn._pruning_predicate(space knn._space, point knn._point, options knn._search_options,
                                       distance_sql text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    sample knn._space := space;
    radius float8 := options.radius;
    tests text[];
    selectivities float8[];
BEGIN
    sample.relation := format('%s TABLESAMPLE SYSTEM (%s) REPEATABLE (0)', space.relation, 1500 / sqrt(space.rows));
    IF radius IS NULL THEN
        radius := (knn._fetch_candidates(space, point, NULL, format(
            '%s ORDER BY 4 LIMIT %s', knn._candidates_sql(sample, options, distance_sql, NULL), options.k)))[options.k].distance;
    END IF;
    radius := knn._with_tolerance(knn._lookahead(radius));  -- once for ties, and once for rounding
    tests := ARRAY(SELECT format('%s <= %L', term, radius) FROM unnest(knn._terms_sql(space)) AS term);
    IF radius IS NULL OR tests = '{}' THEN
        RETURN options.predicate;
    END IF;
    EXECUTE format('SELECT ARRAY[avg((%s)::int)] FROM (SELECT * FROM %s LIMIT 300) AS sample',
                   array_to_string(tests, ')::int), avg(('), sample.relation)
    INTO selectivities USING point.numbers, point.vectors, point.categories;
    RETURN array_to_string(
        ARRAY(SELECT test FROM unnest(tests, selectivities) AS measured (test, selectivity)
              WHERE selectivity < 0.85 ORDER BY selectivity)
        || options.predicate || format('%s <= %L', distance_sql, radius), ' AND ');
END $$;

CREATE OR REPLACE FUNCTION knn._scan(space knn._space, point knn._point, options knn._search_options, overflow_safe boolean)
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    formulas record := knn._distance_sql(space, overflow_safe);
    axes float8[] := knn._point_axes(space, point);
    -- Rows past the k-th show where its tie ends, which spares a second scan. That is worth less on a small table, and
    -- with vectors or a learned metric's bound each costs a slow float64 distance.
    list_size int := options.k + CASE WHEN cardinality(space.vectors) = 0 AND (space.metric <> 'learned' OR formulas.lower_bound IS NULL)
                                      THEN options.k + least(space.rows / 100 + 2, 60) ELSE options.k / 8 + 6 END;
    candidates knn._candidate_row[];
    radius float8;  -- no row beyond it can matter
BEGIN
    IF space.rows >= 5000 AND formulas.lower_bound IS NULL AND NOT overflow_safe THEN
        options.predicate := knn._pruning_predicate(space, point, options, formulas.exact);
    END IF;
    IF options.radius IS NOT NULL THEN
        candidates := knn._fetch_candidates(space, point, axes, 'SELECT * FROM ' || knn._within_sql(
            space, options, formulas.exact, formulas.lower_bound, knn._with_tolerance(options.radius)));
        RETURN knn._first_k(candidates, cardinality(candidates));
    END IF;

    -- No index matches either ordering. The planner puts off the costly exact distance until after the limit.
    candidates := knn._fetch_candidates(space, point, axes, format(
        '%s ORDER BY %s LIMIT %s', knn._candidates_sql(space, options, formulas.exact, formulas.lower_bound),
        CASE WHEN formulas.lower_bound IS NULL THEN 4 ELSE 5 END, list_size));
    radius := knn._lookahead(candidates[options.k].distance);

    IF formulas.lower_bound IS NOT NULL AND cardinality(candidates) = list_size THEN
        IF (SELECT max(lower_bound) FROM unnest(candidates)) > radius THEN
            RETURN knn._select_neighbors(candidates, options);
        END IF;
        candidates := knn._fetch_candidates(space, point, axes, format(
            'SELECT * FROM %s ORDER BY distance LIMIT %s',
            knn._within_sql(space, options, formulas.exact, formulas.lower_bound, radius), list_size));
        radius := knn._lookahead(candidates[options.k].distance);
    END IF;

    IF candidates[list_size].distance <= radius THEN
        RETURN knn._scan_ties(space, point, axes, options,
                              knn._within_sql(space, options, formulas.exact, formulas.lower_bound, radius));
    END IF;
    RETURN knn._select_neighbors(candidates, options);
END $$;

-- Scans with ordinary arithmetic, and again with the overflow-safe kind if that fails.
CREATE OR REPLACE FUNCTION knn._exact_search(space knn._space, point knn._point, options knn._search_options)
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    neighbors knn._candidate_row[];
    neighbor knn._candidate_row;
BEGIN
    neighbors := knn._scan(space, point, options, overflow_safe => false);
    -- A sum of powers loses digits just before it underflows.
    FOREACH neighbor IN ARRAY neighbors LOOP
        IF space.metric = 'minkowski' AND neighbor.distance > 0 AND ln(neighbor.distance) * space.p < -680 THEN
            RAISE numeric_value_out_of_range;
        END IF;
    END LOOP;
    RETURN neighbors;
EXCEPTION WHEN numeric_value_out_of_range THEN
    RETURN knn._scan(space, point, options, overflow_safe => true);
END $$;
