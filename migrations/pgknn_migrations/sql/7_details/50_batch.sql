-- The details of a batch of queries, for a Python client whose role may not read the calibration. It takes them as knn._search does.
CREATE OR REPLACE FUNCTION knn._batch_details(description jsonb, queries jsonb, vectors @vector@.vector[], filter jsonb, confidence float8)
RETURNS SETOF knn.details LANGUAGE plpgsql STABLE SET jit = off SET extra_float_digits = 1 SET DateStyle = ISO AS $$
DECLARE
    plan knn._search_plan := knn._plan_search(description, NULL, filter, true, voting => description ->> 'target' IS NOT NULL);
    per_query int := cardinality(vectors) / greatest(jsonb_array_length(queries), 1);
    asked record;
    patterns jsonb[];  -- of each query; those that share one are calibrated together
    plans knn._search_plan[];  -- for the first query of each pattern
    points knn._point[];
    raws knn._raw_scores[];
    alike int[];
    calibrated knn.details[];
    details knn.details[];
BEGIN
    FOR n IN 1 .. jsonb_array_length(queries) LOOP
        asked := knn._for_query(plan, knn._encode_query(plan.space, queries -> n - 1, vectors[(n - 1) * per_query + 1 : n * per_query]));
        patterns[n] := knn._pattern((asked.plan).description);
        plans := array_append(plans, CASE WHEN array_position(patterns, patterns[n]) = n THEN asked.plan END);
        points[n] := asked.point;
        raws[n] := knn._raw_scores_of(asked.plan, asked.point, 0);
    END LOOP;
    FOR alike IN SELECT array_agg(n::int ORDER BY n) FROM unnest(patterns) WITH ORDINALITY _ (pattern, n) GROUP BY pattern ORDER BY min(n) LOOP
        plan := plans[alike[1]];
        calibrated := knn._privately_calibrated(plan, ARRAY(SELECT points[n] FROM unnest(alike) n), ARRAY(SELECT raws[n] FROM unnest(alike) n), confidence);
        FOR i IN 1 .. cardinality(alike) LOOP
            details[alike[i]] := knn._details_from(plan, points[alike[i]], raws[alike[i]], calibrated[i], confidence);
        END LOOP;
    END LOOP;
    RETURN QUERY SELECT * FROM unnest(details);
END $$;
