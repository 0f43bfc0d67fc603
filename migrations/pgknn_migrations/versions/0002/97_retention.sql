-- How long finished jobs are kept. It has one row.
CREATE TABLE knn._retention (
    days float8 NOT NULL CHECK (days > 0 AND days <> 'NaN'),
    spared_through bigint NOT NULL  -- the last job of release 0.1, which kept them for ever; 0 once someone has chosen
);
ALTER TABLE knn._retention REPLICA IDENTITY FULL;  -- or, once published, it could not be updated
INSERT INTO knn._retention SELECT 30, coalesce(max(id), 0) FROM knn._jobs;
