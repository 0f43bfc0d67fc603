-- Voting: neighbours into class shares and predictions. It mirrors predict/voting.py.

-- Each voter's weight. Rows that tie with the k-th, and so have its distance, split the votes that are left.
CREATE OR REPLACE FUNCTION knn._vote_weights(voters knn._candidate_row[], k int, settings jsonb)
RETURNS TABLE (target text, distance float8, weight float8)
LANGUAGE plpgsql STABLE ROWS 10 AS $$
DECLARE
    weighting text := settings ->> 'weights';
    shares_ties boolean := settings ->> 'ties' = 'share';
    voter knn._candidate_row;
    nearest float8 := 'infinity';
    kth_distance float8 := 0;
    all_rows bigint := 0;
    nearer_rows bigint := 0;  -- than the k-th
    ratio float8;
BEGIN
    FOREACH voter IN ARRAY voters LOOP
        nearest := least(nearest, voter.distance);
        IF all_rows < k THEN
            kth_distance := voter.distance;
        END IF;
        all_rows := all_rows + voter.count;
    END LOOP;
    FOREACH voter IN ARRAY voters LOOP
        EXIT WHEN voter.distance >= kth_distance;
        nearer_rows := nearer_rows + voter.count;
    END LOOP;

    FOREACH voter IN ARRAY voters LOOP
        target := voter.target;
        distance := voter.distance;
        weight := voter.count;
        IF shares_ties AND all_rows > k AND distance = kth_distance THEN
            weight := weight * (k - nearer_rows) / (all_rows - nearer_rows);
        END IF;
        IF weighting = 'distance' AND distance > 0 THEN
            ratio := knn._safe_divide(nearest, distance);  -- 1/d rescaled: no overflow, and 0 once a row is at 0
            weight := knn._safe_multiply(weight, ratio);
        ELSIF weighting = 'gaussian' THEN
            ratio := knn._safe_divide(distance, kth_distance);
            weight := weight * exp(-2 * greatest(ratio, 1e-20) ^ 2);
        ELSIF weighting = 'softmax' THEN  -- exp(-d) rescaled. Postgres raises where exp would underflow.
            weight := CASE WHEN distance - nearest < 600 THEN weight * exp(nearest - distance) ELSE 0 END;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- Class weights by knn._class_name. Shares are normalised, so `balanced` needs only the sizes of the classes that voted.
CREATE OR REPLACE FUNCTION knn._class_weights(space knn._space, settings jsonb, voters knn._candidate_row[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    weights jsonb := settings -> 'class_weight';
    classes text[];
BEGIN
    IF weights = '"balanced"' THEN
        classes := ARRAY(SELECT DISTINCT knn._class_name(space.target, target) FROM unnest(voters));
        IF cardinality(classes) > 1 THEN
            EXECUTE format('SELECT jsonb_object_agg(name, 1 / size::float8) FROM unnest($1) AS name '
                           'JOIN (SELECT %1$s, count(*) FROM %2$s WHERE %1$s = ANY ($1::%3$s[]) AND %4$s GROUP BY 1) '
                           'AS class (label, size) ON label = name::%3$s',
                           knn._value_sql(space.target) || CASE space.target ->> 'type' WHEN 'text' THEN ' COLLATE "C"' ELSE '' END,
                           space.relation, knn._value_type(space.target), space.measurable)
            INTO weights USING classes;
        END IF;
    END IF;
    RETURN weights;
END $$;

-- Each label's share of the vote, largest first. Where ties are shared, the least mean distance breaks a tie for the
-- lead. The labels' order breaks any other.
CREATE OR REPLACE FUNCTION knn._vote_shares(space knn._space, settings jsonb, voters knn._candidate_row[], k int)
RETURNS TABLE (label text, share float8)
LANGUAGE plpgsql STABLE ROWS 5 AS $$
DECLARE
    class_weights jsonb := knn._class_weights(space, settings, voters);
    shares_ties boolean := settings ->> 'ties' = 'share';
    type text := space.target ->> 'type';
BEGIN
    RETURN QUERY
    WITH classes AS MATERIALIZED (
        SELECT knn._class_name(space.target, target) AS class, min(target COLLATE "C") AS target,
               sum(weight) AS weight, sum(knn._safe_multiply(weight, distance)) AS weighted_distance
        FROM knn._vote_weights(voters, k, settings) WHERE weight > 0 GROUP BY class
    ), weighted AS MATERIALIZED (
        SELECT target, knn._safe_multiply(weight, coalesce((class_weights ->> class)::float8, 1)) AS votes,
               CASE WHEN shares_ties THEN knn._safe_divide(weighted_distance, weight) ELSE 0 END AS mean_distance
        FROM classes
    ), compared AS (
        SELECT *, sum(votes) OVER () AS all_votes, knn._with_tolerance(votes) >= max(votes) OVER () AS leads FROM weighted
    )
    SELECT target COLLATE "default", knn._safe_divide(votes, all_votes)
    FROM compared
    ORDER BY leads DESC,
             CASE WHEN leads THEN (mean_distance > knn._with_tolerance(min(mean_distance) OVER (PARTITION BY leads)))::int
                  ELSE -votes END,
             CASE WHEN type IN ('integer', 'float') THEN target::numeric END,
             CASE WHEN type IN ('date', 'timestamp', 'timestamptz') THEN target::timestamptz END,
             target COLLATE "C";
END $$;

-- The label that is commoner than any other, or null if two lead.
CREATE OR REPLACE FUNCTION knn._plurality(labels text[]) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    label text;
    leader text;
    lead int := 0;
    votes int;
BEGIN
    WHILE cardinality(labels) >= greatest(lead, 1) LOOP
        label := labels[1];
        votes := cardinality(array_positions(labels, label));
        labels := array_remove(labels, label);
        leader := CASE WHEN votes > lead THEN label WHEN votes < lead THEN leader END;
        lead := greatest(lead, votes);
    END LOOP;
    RETURN leader;
END $$;

-- Whether each of k voters has one vote and each label one spelling, so that a plurality wins.
CREATE OR REPLACE FUNCTION knn._is_head_count(target jsonb, settings jsonb, options knn._search_options) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN NOT options.averages AND options.k <= 100 AND settings @> '{"weights": "uniform", "class_weight": null}' AND target ->> 'type' <> 'float';

-- The winning label, or for regression the weighted mean. Null when no row voted.
CREATE OR REPLACE FUNCTION knn._vote(space knn._space, settings jsonb, voters knn._candidate_row[], options knn._search_options)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    voter knn._candidate_row;
    labels text[];
    leader text;
    votes int;
BEGIN
    IF options.averages THEN
        RETURN (SELECT sum(knn._safe_multiply(weight, target::float8)) / sum(weight)
                FROM knn._vote_weights(voters, options.k, settings));
    END IF;
    FOREACH voter IN ARRAY voters LOOP
        labels := labels || voter.target;
        votes := greatest(votes, voter.count);
    END LOOP;
    IF (labels[1] = ALL (labels)) IS NOT FALSE THEN  -- most votes are unanimous, and need no count
        RETURN labels[1];
    END IF;
    IF votes = 1 AND cardinality(voters) <= options.k AND knn._is_head_count(space.target, settings, options) THEN
        leader := knn._plurality(labels);
    END IF;
    IF leader IS NULL THEN
        leader := (SELECT shares.label FROM knn._vote_shares(space, settings, voters, options.k) AS shares LIMIT 1);
    END IF;
    RETURN leader;
END $$;
