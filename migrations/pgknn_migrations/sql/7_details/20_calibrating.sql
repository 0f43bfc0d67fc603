-- Measuring a calibration on held-out rows. It mirrors engine/trust/validation.py and engine/trust/measuring.py, so the same sample gives the
-- same document.

-- The first time of each span whose rows are judged from earlier ones, as tuning/splits.py chooses them. Null with no time order.
CREATE OR REPLACE FUNCTION knn._span_starts(plan knn._search_plan, time_columns jsonb) RETURNS float8[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    starts float8[];
BEGIN
    IF time_columns <> '[]' THEN
        EXECUTE format($query$
            WITH times AS MATERIALIZED (
                SELECT t, sum(count(*)) OVER (ORDER BY t) - count(*) AS earlier, (sum(count(*)) OVER ())::float8 AS rows
                FROM (SELECT %s FROM %s WHERE %s) AS timed (t) WHERE t IS NOT NULL GROUP BY t)
            SELECT array_agg(DISTINCT t ORDER BY t) FROM generate_series(1, 5) AS span, LATERAL (
                SELECT t FROM times WHERE earlier > 0
                ORDER BY abs(earlier - (rows - least(rows / 2, CASE WHEN $1 THEN greatest(rows / 6, 1000) END) * span / 5)), t LIMIT 1
            ) AS nearest
            $query$, knn._time_sql(plan.description, time_columns), (plan.space).relation, (plan.options).predicate)
        INTO starts USING (plan.space).partition_column IS NOT NULL;
    END IF;
    RETURN starts;
END $$;

-- The raw scores of about `size` stored rows, each left out of its own search, or searched for among earlier rows.
CREATE OR REPLACE FUNCTION knn._held_out_scores(plan knn._search_plan, size int)
RETURNS TABLE (id text, target text, raw knn._raw_scores, is_left_out boolean) LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns jsonb := knn._with_time_order(plan.description, (plan.space).relation) #> '{time,columns}';
    starts float8[] := knn._span_starts(plan, columns);
    spans int := coalesce(cardinality(starts), 1);
    blank jsonb := nullif(knn._pattern(plan.description) -> 1, '[]');  -- a partial query's gaps, which the rows get too
    judged text := 'true';
    options knn._search_options;
    known knn._search_plan := plan;
    cross_fit jsonb;
    ids text[];
    targets text[];
    points knn._point[];
BEGIN
    FOR span IN 1 .. spans LOOP
        IF starts IS NOT NULL THEN
            judged := knn._time_span_sql(plan.description, jsonb_build_object('columns', columns, 'from', starts[span], 'before', starts[span + 1]));
            options := plan.options;
            options.predicate := format('%s AND %s', options.predicate,
                                        knn._time_span_sql(plan.description, jsonb_build_object('columns', columns, 'before', starts[span])));
            options.has_filter := true;
            known.options := options;
        END IF;
        FOREACH cross_fit IN ARRAY knn._cross_fits_for_span(plan, columns, starts[span]) LOOP
            EXECUTE format(
                'SELECT array_agg(id), array_agg(target) FROM ('
                '    SELECT %1$s::text, %2$s::text, %8$s FROM %3$s WHERE %4$s AND %5$s ORDER BY knn._sample_hash(%1$s%6$s) LIMIT %7$s'
                ') AS sampled (id, target, is_unseen) WHERE is_unseen',
                knn._id_sql((plan.space).id), (plan.options).target_sql, (plan.space).relation, (plan.options).predicate, judged,
                CASE (plan.space).id ->> 'type' WHEN 'integer' THEN '::bigint' END, ceil(size::numeric / spans),
                CASE WHEN cross_fit IS NULL THEN 'true' ELSE knn._unseen_sql(plan.description, cross_fit -> 'unseen') END)
            INTO ids, targets;
            CONTINUE WHEN ids IS NULL;
            points := ARRAY(SELECT CASE WHEN blank IS NULL THEN knn._stored_point(plan.space, each)
                                        ELSE knn._narrowed_point(plan.space, knn._stored_point(plan.space, each), plan.description -> 'compared', blank) END
                            FROM unnest(ids) AS each);
            RETURN QUERY SELECT ids[place], targets[place], raws[place], starts IS NULL
            FROM (SELECT knn._cross_fitted_scores(known, cross_fit, ids, points) OFFSET 0) AS _ (raws), generate_subscripts(ids, 1) AS place;
        END LOOP;
    END LOOP;
END $$;

-- The conformal quantile of some scores at each confidence level that they suffice for.
CREATE OR REPLACE FUNCTION knn._conformal_quantiles(scores float8[]) RETURNS float8[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    sorted float8[] := ARRAY(SELECT unnest(scores) ORDER BY 1);
BEGIN
    RETURN ARRAY(SELECT sorted[rank] FROM unnest(@confidence_levels@) AS level, div((cardinality(sorted) + 1::bigint) * level + 9999, 10000) AS rank
                 WHERE rank <= cardinality(sorted) ORDER BY level);
END $$;

-- As predict/probability.py: how far each left-out row counts as right. Where many rows tie, that is the label's share.
CREATE OR REPLACE FUNCTION knn._rightness(are_right boolean[], supports float8[], tied_rows float8[]) RETURNS float8[] LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT CASE WHEN tied >= @crowd_share@::float8 * cardinality(supports) THEN least(support * (@set_neighbors@ + 1) / @set_neighbors@, 1)
                         ELSE is_right::int END
             FROM unnest(are_right, supports, tied_rows) WITH ORDINALITY AS scored (is_right, support, tied, place) ORDER BY place);

-- As predict/probability.py: pairs of a support and a probability, by pooling adjacent violators.
CREATE OR REPLACE FUNCTION knn._probability_knots(supports float8[], rightness float8[]) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    pool record;
    pools int := 0;
    sizes float8[];
    sums float8[];
    hits float8[];
    knots jsonb;
BEGIN
    FOR pool IN
        SELECT count(*)::float8 AS size, sum(support), sum(is_right) AS hit, bin = max(bin) OVER () AS is_last
        FROM unnest(supports, rightness) AS scored (support, is_right), floor(support * @support_bins@ + 1e-6) AS bin GROUP BY bin ORDER BY bin
    LOOP
        WHILE pools > 0 AND (sizes[pools] < @least_knot_rows@ OR hits[pools] * pool.size >= pool.hit * sizes[pools]
                             OR pool.is_last AND pool.size < @least_knot_rows@) LOOP
            pool.size := pool.size + sizes[pools];
            pool.sum := pool.sum + sums[pools];
            pool.hit := pool.hit + hits[pools];
            pools := pools - 1;
        END LOOP;
        pools := pools + 1;
        sizes[pools] := pool.size;
        sums[pools] := pool.sum;
        hits[pools] := pool.hit;
    END LOOP;
    IF pools = 0 THEN
        RETURN '[[0, 0], [1, 1]]';
    END IF;
    SELECT jsonb_agg(ARRAY[support, chance] ORDER BY support) INTO knots
    FROM (SELECT sums[i] / sizes[i] AS support, max((hits[i] + sums[i] / sizes[i]) / (sizes[i] + 1)) OVER (ORDER BY i) AS chance
          FROM generate_series(1, pools) AS i) AS pooled;
    RETURN jsonb_build_array(ARRAY[0, 0], jsonb_build_array((SELECT min(support) * (1 - 1e-6) FROM unnest(supports) AS support), knots #> '{0,1}'))
        || knots;
END $$;

-- As predict/conformal.py: the margins of intervals, in spreads, and the floor that is added to each spread.
CREATE OR REPLACE FUNCTION knn._interval_scales(errors float8[], spreads float8[]) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    spread_floor float8 := (SELECT coalesce(knn._safe_multiply(@floor_share@, avg(error)), 0) FROM unnest(errors) AS error);
    scores float8[];
    uncertain float8[];
    largest float8;
BEGIN
    SELECT array_agg(score), array_agg(score) FILTER (WHERE spread > 0), max(score) FILTER (WHERE spread > 0) INTO scores, uncertain, largest
    FROM unnest(errors, spreads) AS scored (error, spread), knn._safe_divide(error, spread + spread_floor) AS score;
    RETURN jsonb_build_object('floor', spread_floor, 'cutoffs', ARRAY(
        SELECT greatest(of_all, coalesce(of_uncertain, largest))
        FROM unnest(knn._conformal_quantiles(scores), knn._conformal_quantiles(uncertain)) AS quantiles (of_all, of_uncertain)));
END $$;

-- From each distinct one of these rows to the nearest other, whatever its partition.
CREATE OR REPLACE FUNCTION knn._distances_between_distinct(plan knn._search_plan, ids text[]) RETURNS float8[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    space knn._space := plan.space;
    options knn._search_options := plan.options;
BEGIN
    space.partition_column := NULL;
    ids := ARRAY(SELECT min(id) FROM unnest(ids) AS id GROUP BY knn._stored_point(space, id)::text);
    options.k := 1;
    options.has_filter := true;
    options.predicate := knn._id_test(space.relation::regclass, space.id, quote_literal(ids));
    space.rows := cardinality(ids);
    RETURN ARRAY(SELECT (nearest.neighbors)[1].distance
                 FROM unnest(ids) AS id, knn._nearest(space, knn._stored_point(space, id), knn._leaving_out(space, options, id), NULL) AS nearest
                 WHERE (nearest.neighbors)[1].distance > 0);
END $$;

-- As predict/outliers.py: the limit on the distance to the nearest row. Null if the distances give no scale.
CREATE OR REPLACE FUNCTION knn._outlier_threshold(distances float8[]) RETURNS float8 LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    sorted float8[] := ARRAY(SELECT unnest(distances) ORDER BY 1);
    rows int := cardinality(sorted);
    median float8 := sorted[(rows - 1) / 2 + 1];
    high float8 := nullif(sorted[(rows - 1) * 95 / 100 + 1], 0);
BEGIN
    RETURN CASE WHEN (high - median) * 1e9 <= high THEN 2.5 * high
                WHEN high > 0 THEN greatest(high + 1.5 * (high - median), high * (1.25 + 5::float8 / rows)) END;
END $$;

CREATE OR REPLACE FUNCTION knn._measure_calibration(plan knn._search_plan, size int) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    target_column jsonb := (plan.space).target;
    held record;
    raw knn._raw_scores;
    place int;  -- of a row's own label among its neighbours'
    ids text[] := '{}';
    distances float8[] := '{}';
    unseen text[] := '{}';
    scores float8[] := '{}';  -- errors, or for classes the negated conformity of the row's own label
    spreads float8[] := '{}';
    supports float8[] := '{}';
    are_right boolean[] := '{}';
    tied_rows float8[] := '{}';
    non_negative boolean;
    document jsonb;
BEGIN
    FOR held IN SELECT * FROM knn._held_out_scores(plan, size) LOOP
        raw := held.raw;
        CONTINUE WHEN raw.nearest IS NULL;
        ids := ids || held.id;
        distances := distances || raw.nearest;
        unseen := unseen || raw.unseen;
        IF (plan.options).averages THEN
            scores := scores || abs(held.target::float8 - raw.prediction::float8);
            spreads := spreads || raw.spread;
        ELSIF target_column IS NOT NULL THEN
            place := array_position(ARRAY(SELECT knn._class_name(target_column, label) FROM unnest(raw.labels) AS label),
                                    knn._class_name(target_column, held.target));
            scores := scores || -coalesce(raw.conformity[place], 0);
            supports := supports || raw.support;
            are_right := are_right || (place IS NOT DISTINCT FROM 1);
            tied_rows := tied_rows || raw.tied_rows * held.is_left_out::int;
        END IF;
    END LOOP;

    document := jsonb_build_object(
        'rows', cardinality(ids),
        'threshold', coalesce(knn._outlier_threshold(distances), knn._outlier_threshold(knn._distances_between_distinct(plan, ids))),
        'open_features', ARRAY(SELECT name FROM unnest(unseen) AS name GROUP BY name
                               HAVING count(*) >= @least_open_rows@ AND count(*) > @open_share@ * cardinality(ids) ORDER BY name COLLATE "C"));
    IF (plan.options).averages THEN
        EXECUTE format('SELECT NOT EXISTS (SELECT FROM %s WHERE %s AND %s < 0)', (plan.space).relation, (plan.options).predicate,
                       (plan.options).target_sql) INTO non_negative;
        RETURN document || knn._interval_scales(scores, spreads) || jsonb_build_object('non_negative', non_negative);
    ELSIF target_column IS NOT NULL THEN
        RETURN document || jsonb_build_object('knots', knn._probability_knots(supports, knn._rightness(are_right, supports, tied_rows)),
                                              'cutoffs', ARRAY(SELECT -unnest(knn._conformal_quantiles(scores))));
    END IF;
    RETURN document;
END $$;
