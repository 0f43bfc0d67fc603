-- Neighbours into answers.

-- Each voter's weight. Rows that tie for the last place, and so have its distance, split the places that are left.
CREATE OR REPLACE FUNCTION knn._ballots(hits knn._hit[], k int, settings jsonb)
RETURNS TABLE (target text, distance float8, weight float8)
LANGUAGE plpgsql STABLE ROWS 10 AS $$
DECLARE
    weighting text := settings ->> 'weights';
    sharing boolean := settings ->> 'ties' = 'share';
    hit knn._hit;
    nearest float8 := 'infinity';
    last float8 := 0;
    seen bigint := 0;
    inside bigint := 0;
    ratio float8;
BEGIN
    FOREACH hit IN ARRAY hits LOOP
        nearest := least(nearest, hit.distance);
        IF seen < k THEN
            last := hit.distance;
        END IF;
        seen := seen + hit.count;
    END LOOP;
    FOREACH hit IN ARRAY hits LOOP
        EXIT WHEN hit.distance >= last;
        inside := inside + hit.count;
    END LOOP;

    FOREACH hit IN ARRAY hits LOOP
        target := hit.target;
        distance := hit.distance;
        weight := hit.count;
        IF sharing AND seen > k AND distance = last THEN
            weight := weight * (k - inside) / (seen - inside);
        END IF;
        IF weighting = 'distance' AND distance > 0 THEN
            ratio := knn._over(nearest, distance);  -- 1/d rescaled: no overflow, and 0 once a row is at 0
            weight := knn._times(weight, ratio);
        ELSIF weighting = 'gaussian' THEN
            ratio := knn._over(distance, last);
            weight := weight * exp(-2 * greatest(ratio, 1e-20) ^ 2);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- Class weights by knn._class_name. Shares are normalised, so `balanced` needs only the sizes of the classes that voted.
CREATE OR REPLACE FUNCTION knn._class_weights(space knn._space, settings jsonb, hits knn._hit[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    weights jsonb := settings -> 'class_weight';
    classes text[];
BEGIN
    IF weights = '"balanced"' THEN
        classes := ARRAY(SELECT DISTINCT knn._class_name(space.target, target) FROM unnest(hits));
        IF cardinality(classes) > 1 THEN
            EXECUTE format('SELECT jsonb_object_agg(name, 1 / size::float8) FROM unnest($1) AS name '
                           'JOIN (SELECT %1$s, count(*) FROM %2$s WHERE %1$s = ANY ($1::%3$s[]) GROUP BY 1) AS class (label, size) '
                           'ON label = name::%3$s',
                           knn._stored_value(space.target) || CASE space.target ->> 'type' WHEN 'text' THEN ' COLLATE "C"' ELSE '' END,
                           space.relation, knn._search_type(space.target))
            INTO weights USING classes;
        END IF;
    END IF;
    RETURN weights;
END $$;

-- Each label's share of the vote. The winner comes first, and the others by share.
CREATE OR REPLACE FUNCTION knn._tally(space knn._space, settings jsonb, hits knn._hit[], k int)
RETURNS TABLE (label text, share float8)
LANGUAGE plpgsql STABLE ROWS 5 AS $$
DECLARE
    class_weights jsonb := knn._class_weights(space, settings, hits);
    sharing boolean := settings ->> 'ties' = 'share';
    type text := space.target ->> 'type';
BEGIN
    RETURN QUERY
    WITH labels AS MATERIALIZED (
        SELECT knn._class_name(space.target, target) AS class, min(target COLLATE "C") AS target,
               sum(weight) AS weight, sum(knn._times(weight, distance)) AS moment
        FROM knn._ballots(hits, k, settings) WHERE weight > 0 GROUP BY class
    ), totals AS MATERIALIZED (
        SELECT target, knn._times(weight, coalesce((class_weights ->> class)::float8, 1)) AS total,
               CASE WHEN sharing THEN knn._over(moment, weight) ELSE 0 END AS mean_distance
        FROM labels
    ), standings AS (
        SELECT *, sum(total) OVER () AS cast_in_all, knn._reach(total) >= max(total) OVER () AS leads FROM totals
    )
    SELECT target COLLATE "default", knn._over(total, cast_in_all)
    FROM standings
    ORDER BY leads DESC,
             CASE WHEN leads THEN (mean_distance > knn._reach(min(mean_distance) OVER (PARTITION BY leads)))::int
                  ELSE -total END,
             CASE WHEN type IN ('integer', 'float') THEN target::numeric END,
             CASE WHEN type IN ('date', 'timestamp', 'timestamptz') THEN target::timestamptz END,
             target COLLATE "C";
END $$;

-- The winning label, or for regression the weighted mean. Null when no row voted.
CREATE OR REPLACE FUNCTION knn._answer(space knn._space, settings jsonb, hits knn._hit[], ask knn._ask) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hit knn._hit;
BEGIN
    IF ask.averaging THEN
        RETURN (SELECT sum(knn._times(weight, target::float8)) / sum(weight) FROM knn._ballots(hits, ask.k, settings));
    END IF;
    FOREACH hit IN ARRAY hits LOOP
        IF hit.target <> hits[1].target THEN
            RETURN (SELECT label FROM knn._tally(space, settings, hits, ask.k) LIMIT 1);
        END IF;
    END LOOP;
    RETURN hit.target;  -- most votes are unanimous, and need no count
END $$;
